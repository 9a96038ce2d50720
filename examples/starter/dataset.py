"""The samples. Replace these made-up series with your own."""

import torch


class Waves(torch.utils.data.Dataset):
    """Noisy sine waves. Each sample has the past of one, and the future to forecast."""

    def __init__(self, count: int, past: int, horizon: int, seed: int = 0):
        generator = torch.Generator().manual_seed(seed)
        speeds, phases = torch.rand(2, count, 1, generator=generator)
        waves = torch.sin((0.2 + 0.4 * speeds) * torch.arange(past + horizon) + 6.28 * phases)
        self.series = waves + 0.1 * torch.randn(waves.shape, generator=generator)
        self.past = past

    def __len__(self):
        return len(self.series)

    def __getitem__(self, index):
        series = self.series[index]
        return {"name": f"wave-{index}", "history": series[: self.past], "future": series[self.past :]}

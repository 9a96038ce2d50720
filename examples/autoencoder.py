"""A denoising autoencoder: a model, a task, a metric and an output that trainkit has never heard of."""

import torch
import torch.nn.functional as F
from torch import nn

import trainkit
from trainkit.metrics import Figure, Gallery


class Net(nn.Module):
    def __init__(self, in_channels: int, width: int = 32):  # in_channels comes from the data
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(in_channels, width, 3, stride=2, padding=1), nn.GELU())
        self.decoder = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.GELU(), nn.ConvTranspose2d(width, in_channels, 4, 2, 1)
        )

    def forward(self, images):
        return self.decoder(self.encoder(images))


class Denoise(trainkit.Task):
    monitor = "val/psnr"
    monitor_mode = "max"

    def __init__(self, preprocessing, noise: float = 0.5):  # preprocessing comes from the data
        super().__init__()
        self.preprocessing = preprocessing
        self.noise = noise

    def train_step(self, model, batch):
        return self.eval_step(model, batch)["loss"]

    def eval_step(self, model, batch):
        clean = batch[0]
        noisy = clean + self.noise * torch.randn_like(clean)  # trainkit seeds each batch
        restored = model(noisy)
        return {"loss": F.mse_loss(restored, clean), "noisy": noisy, "prediction": restored, "target": clean}

    def metrics(self):
        return [Fidelity(self.preprocessing)]

    def output(self, info):
        return Restored(info.preprocessing)


class Fidelity(trainkit.Metric):
    """The peak signal-to-noise ratio, and the first few images for the report."""

    def __init__(self, preprocessing):
        self.preprocessing = preprocessing
        self.errors = []
        self.shown = {}

    def update(self, record):
        noisy, restored, clean = (self.preprocessing.to_pixels(record[k]) for k in ("noisy", "prediction", "target"))
        self.errors.append((restored.float() - clean.float()).square().mean((1, 2, 3)))
        for row, index in enumerate(record["index"].tolist()):
            if index < 6:
                self.shown[index] = [noisy[row], restored[row], clean[row]]

    def state_dict(self):
        return {"errors": self.errors, "shown": self.shown}

    def merge(self, state):
        self.errors += state["errors"]
        self.shown |= state["shown"]

    def compute(self):
        psnr = 10 * torch.log10(255**2 / torch.cat(self.errors).mean())
        figures = [Figure(pictures, index=index) for index, pictures in sorted(self.shown.items())]
        return {"psnr": psnr, "restored": Gallery("Restored images", figures, note="Noisy, restored and clean.")}


class Restored(trainkit.Output):
    usage = "restored/"

    def __init__(self, preprocessing):  # the arguments are stored with the weights
        self.preprocessing = preprocessing

    def run(self, model, task, batch):
        return model(batch)

    def decode(self, raw, prepared):
        return list(self.preprocessing.to_pixels(raw).cpu())

    def writer(self, destination):
        return destination.pictures(lambda item, result: result)

"""A GAN: two updates a step, a gradient penalty, and a `predict` that starts from seeds."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit import Example, Input, Item, Metric, Output, Task, Update, UsageError
from trainkit.data import pictures
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.arguments import NonNegative, PositiveInt
from trainkit.metrics.estimates import Estimate, Recomputed
from trainkit.metrics.sections import as_data_url

_HIDDEN = 192
_PROJECTIONS = 256
_MOST_SAMPLES = 1_000_000


class Gan(Task):
    """Trains the model to turn noise into images, against a small convolutional discriminator.

    Args:
        latent: Length of the noise vector that the model takes.
        width: Channels of the discriminator's first layer.
        gradient_penalty: Weight of the R1 penalty, on the discriminator's gradient at real images; 0 for none.
        generator_every: Update the generator only at every Nth step.
    """

    monitor = "val/distance"
    monitor_mode = "min"
    scores_before_training = True

    def __init__(
        self,
        input_shape: Sequence[int],
        preprocessing: Preprocessing,
        latent: PositiveInt = 64,
        width: PositiveInt = 32,
        gradient_penalty: NonNegative = 1.0,
        generator_every: PositiveInt = 1,
    ) -> None:
        super().__init__()
        self.discriminator = _discriminator(input_shape, width)
        self.preprocessing = preprocessing
        self.latent = latent
        self.gradient_penalty = gradient_penalty
        self.generator_every = generator_every

    def updates(self, model: nn.Module) -> list[Update]:
        return [
            Update("discriminator", self.discriminator, self.judge),
            Update("generator", model, self.fool, every=self.generator_every),
        ]

    def judge(self, model: nn.Module, batch: Any) -> dict[str, Any]:
        real = batch[0].detach().requires_grad_(self.gradient_penalty > 0)
        real_scores = self.discriminator(real)
        fake_scores = self.discriminator(self.generate(model, real))
        losses = {"adversarial": F.softplus(-real_scores).mean() + F.softplus(fake_scores).mean()}
        if self.gradient_penalty:
            (slope,) = torch.autograd.grad(real_scores.sum(), real, create_graph=True)
            losses["penalty"] = self.gradient_penalty / 2 * slope.square().sum((1, 2, 3)).mean()
        return {"loss": losses}

    def fool(self, model: nn.Module, batch: Any) -> Tensor:
        return F.softplus(-self.discriminator(self.generate(model, batch[0]))).mean()

    def eval_step(self, model: nn.Module, batch: Any) -> dict[str, Tensor]:
        """An evaluation batch has the same seed every time, and so the same noise."""
        return {"prediction": self.generate(model, batch[0]), "target": batch[0]}

    def generate(self, model: nn.Module, real: Tensor) -> Tensor:
        images: Tensor = model(torch.randn(len(real), self.latent, device=real.device))
        if images.shape != real.shape:
            raise UsageError(f"The generator gives {tuple(images.shape[1:])}, and the data {tuple(real.shape[1:])}.")
        return images

    def metrics(self) -> list[Metric]:
        return [SlicedDistance()]

    def draw(self, record: Any) -> dict[str, Tensor]:
        return {"samples": pictures.grid(list(self.preprocessing.to_pixels(record["prediction"][:64])), columns=8)}

    def output(self, info: Any) -> Output:
        return Samples(self.latent, self.preprocessing)


def _discriminator(input_shape: Sequence[int], width: int) -> nn.Module:
    """It has no BatchNorm, which would let one image's penalty depend on the others."""
    depth, rows, columns = input_shape
    layers: list[nn.Module] = []
    while not layers or max(rows, columns) > 7:
        layers += [nn.Conv2d(depth, width, 3, stride=2, padding=1), nn.LeakyReLU(0.2)]
        depth, width = width, min(2 * width, 256)
        rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
    layers += [nn.Flatten(), nn.Linear(depth * rows * columns, _HIDDEN), nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, 1)]
    return nn.Sequential(*layers)


class SlicedDistance(Metric):
    """The sliced Wasserstein distance between generated and real pixels. It needs no pretrained network."""

    def __init__(self) -> None:
        self.projected: list[Tensor] = []
        self.indices: list[Tensor] = []
        self.directions: Tensor | None = None

    def update(self, record: Any) -> None:
        images = torch.stack([record["prediction"].float(), record["target"]]).flatten(2)
        if self.directions is None:
            directions = torch.randn(images.shape[2], _PROJECTIONS, generator=torch.Generator().manual_seed(0))
            self.directions = F.normalize(directions, dim=0).to(images.device)
        self.projected.append(images @ self.directions)
        self.indices.append(record["index"])

    def state_dict(self) -> Any:
        return self.projected, self.indices

    def merge(self, state: Any) -> None:
        self.projected += state[0]
        self.indices += state[1]

    def compute(self) -> dict[str, Tensor]:
        return {"distance": _distance(torch.cat(self.projected, 1))}

    def estimates(self) -> dict[str, Estimate]:
        projected, samples = torch.cat(self.projected, 1), torch.cat(self.indices).numpy()
        return {
            "distance": Recomputed(
                samples=samples, score=lambda kept: float(_distance(projected[:, torch.from_numpy(kept)]))
            )
        }


def _distance(projected: Tensor) -> Tensor:
    generated, real = projected.sort(1).values
    return (generated - real).abs().mean()


class Samples(Output):
    usage = "samples/"
    ignores_the_task = True

    def __init__(self, latent: int, preprocessing: Preprocessing) -> None:
        self.latent = latent
        self.preprocessing = preprocessing

    def input(self) -> Input:
        return Noise(self.latent, self.preprocessing)

    def decode(self, raw: Tensor, prepared: Any) -> Any:
        pixels = self.preprocessing.to_pixels(raw.float()).cpu()
        return list(pixels) if prepared.items else pixels

    def writer(self, destination: Any) -> Any:
        return destination.pictures(lambda _item, pixels: pixels)

    def served(self, result: Tensor) -> Mapping[str, Any]:
        return {"picture": as_data_url(result, "png")}

    def metadata(self) -> Mapping[str, Any]:
        return {"mean": self.preprocessing.mean, "std": self.preprocessing.std}


class Noise(Input):
    """On the command line a count, such as 64, or a range of seeds, such as 100-199. In Python, seeds or noise."""

    usage = "64"
    served_as = "text"

    def __init__(self, latent: int, preprocessing: Preprocessing) -> None:
        self.latent = latent
        self.preprocessing = preprocessing

    def served_fields(self) -> Mapping[str, str]:
        return {"seed": "Seed"}

    def find(self, typed: Sequence[str], skip: Any) -> list[str]:
        seeds: list[int] = []
        for text in typed:
            match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", text, re.ASCII)
            if match is None:
                raise UsageError(f"This model makes images from noise. Give a count, or seeds as 100-199, not {text}.")
            span = range(int(match[1]), int(match[2]) + 1) if match[2] else range(int(match[1]))
            if len(seeds) + len(span) > _MOST_SAMPLES:
                raise UsageError(f"One command makes at most {_MOST_SAMPLES:,} samples. Give a range of seeds.")
            seeds += span
        return [f"{seed:06}" for seed in dict.fromkeys(seeds)]

    def read(self, sources: Sequence[Any]) -> Iterator[Item]:
        for seed in sources:
            if not re.fullmatch(r"\d{1,18}", str(seed), re.ASCII):
                raise UsageError(f"Give a seed, a list of seeds, or N×{self.latent} noise, not {seed!r:.60}.")
            yield Item(str(seed), torch.randn(self.latent, generator=torch.Generator().manual_seed(int(seed))))

    def is_one(self, given: Any) -> bool:
        return not isinstance(given, list | tuple | range)

    def is_batch(self, given: Any) -> bool:
        return isinstance(given, Tensor)

    def example(self) -> Example:
        return Example(torch.randn(3, self.latent))

    def pictures(self, batch: Tensor, longest: int) -> list[Tensor]:
        return list(pictures.thumbnails(batch, self.preprocessing, longest))

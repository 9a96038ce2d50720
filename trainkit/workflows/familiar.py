"""`--unknown`: how near an input's features are to those of the training samples (Sun et al., 2022)."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.assembly.trust import admitted
from trainkit.data.split import Request, Split
from trainkit.foundations import files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.heads import features_of, find_head
from trainkit.foundations.nested import to_device
from trainkit.foundations.seeds import globals_preserved, permutation
from trainkit.runs.folder import RunFolder
from trainkit.workflows.trained import Trained

_MOST_SAMPLES = {"train": 1000, "val": 500}
_TRAINING_SAMPLES_IN_A_CLASS = 20
_FEWEST_VALIDATION_SAMPLES = 20
_SHARE_FLAGGED = 0.05
_SAMPLES_AT_ONCE = 16


@dataclass(frozen=True)
class Familiar:
    features: Tensor
    """Of some training samples, with a length of 1."""
    least_cosine: float
    """With the nearest of them. All but a few validation samples reach it."""

    def is_unknown(self, features: Tensor) -> list[bool]:
        return (_nearness(features, self.features) < self.least_cosine).tolist()


def measuring_once(trained: Trained, model: nn.Module, device: torch.device) -> Callable[[], Familiar]:
    """It is measured on the run's data when first needed, and then kept in the run's folder."""
    without_weights = dataclasses.replace(trained, content={**trained.content, "model": None})  # a second copy
    return functools.cache(lambda: _familiar_to(without_weights, model, device))


def _familiar_to(trained: Trained, model: nn.Module, device: torch.device) -> Familiar:
    kept = _place_to_keep(trained, model)
    with suppress(OSError, ValueError, KeyError), np.load(kept or "") as stored:
        return Familiar(torch.from_numpy(stored["features"]), float(stored["least_cosine"]))
    try:
        with globals_preserved(), trained.code.at_home():
            blueprint = Blueprint(admitted(trained.config, trained.path, trained.is_trusted, ["data", "model", "task"]))
            splits = blueprint.data(saved_info=trained.info).splits()
            inputs_of = trained.task(blueprint).model_inputs
            train, val = splits.get("train"), splits.get("val") or splits.get("test")
            if not (isinstance(train, Split) and isinstance(val, Split)):
                raise UsageError("It needs a training and a validation split that are not streams.")
            if len(val) < _FEWEST_VALIDATION_SAMPLES:
                raise UsageError(
                    f"It needs {_FEWEST_VALIDATION_SAMPLES} validation samples, and the run has {len(val)}. "
                    "Train with more data, or with a higher data.val_fraction."
                )
            count = max(_MOST_SAMPLES["train"], _TRAINING_SAMPLES_IN_A_CLASS * len(trained.info.classes or ()))
            known = F.normalize(_features(train, count, inputs_of, model, device), dim=1)
            nearness = _nearness(_features(val, _MOST_SAMPLES["val"], inputs_of, model, device), known)
    except UsageError as error:
        raise UsageError(f"The first use of --unknown reads the run's data. {error}") from None
    # The margin spares that sample itself, however another batch size rounds it.
    least = float(nearness.quantile(_SHARE_FLAGGED, interpolation="lower")) - 1e-4
    if kept:
        with suppress(OSError), files.atomic_path(kept) as temporary, temporary.open("wb") as file:
            np.savez(file, features=known.numpy(), least_cosine=least)
    return Familiar(known, least)


def _place_to_keep(trained: Trained, model: nn.Module) -> Path | None:
    run = RunFolder(trained.path.parent.parent)
    if not run.is_run():
        return None
    digest = hashlib.sha256()
    for tensor in find_head(model).parameters():
        digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
    return run.evaluations / f"familiar-{digest.hexdigest()[:12]}.npz"


@torch.no_grad()
def _features(
    split: Split, most: int, inputs_of: Callable[[Any], Any], model: nn.Module, device: torch.device
) -> Tensor:
    split, chosen = split.unaugmented(), np.sort(permutation(0, len(split))[:most])
    batches = np.split(chosen, range(_SAMPLES_AT_ONCE, len(chosen), _SAMPLES_AT_ONCE))
    features = []
    for indices in terminal.with_progress(batches, len(chosen), "Measuring the run's samples", len):
        request = Request(indices, np.zeros(len(indices), np.uint64))
        batch = split.finish(to_device(split.read(request), device), request)
        features.append(features_of(model, inputs_of(batch)).float().cpu())
    return torch.cat(features)


def _nearness(features: Tensor, known: Tensor) -> Tensor:
    return (F.normalize(features.float().cpu(), dim=1) @ known.T).amax(1)

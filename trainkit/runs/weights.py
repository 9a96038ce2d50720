"""Weights files, and keeping them in agreement with the checkpoints.

Weights are written the moment they improve, which may be after the last checkpoint. The version
that they replace is therefore kept for as long as a resume could go back to it.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from trainkit.foundations import files
from trainkit.foundations.nested import map_tensors
from trainkit.runs import formats
from trainkit.runs.folder import RunFolder

_OWN_NAMES = ("best", "best_ema", "final", "final_ema")


class WeightsFiles:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder.weights
        self._superseded = folder.checkpoints / "superseded"
        self._steps: dict[str, int] = {}

    def save(self, name: str, content: Mapping[str, Any]) -> Path:
        path = self._folder / f"{name}.pt"
        if name in self._steps and path.exists():
            files.link(path, self._superseded / f"{name}-{self._steps[name]}.pt")
        formats.write(path, map_tensors(formats.Snapshots().take(content), torch.Tensor.contiguous))
        self._steps[name] = content["step"]
        return path

    def steps(self) -> dict[str, int]:
        """The step of each file, for a checkpoint to remember."""
        return dict(self._steps)

    def rewind(self, steps: Mapping[str, int]) -> None:
        """Go back to the versions that a checkpoint names. Files under the user's own names are left."""
        for path in [*self._folder.glob("*.pt")]:
            if path.stem in _OWN_NAMES and path.stem not in steps:
                path.unlink()
        for name, step, path in self._versions():
            if steps.get(name) != step:
                if step > steps.get(name, -1):
                    path.unlink()
            else:
                files.link(path, self._folder / f"{name}.pt")
        self._steps = dict(steps)

    def prune(self, checkpoint_steps: Iterable[int]) -> None:
        """Keep a superseded version only if it was the current one at some checkpoint."""
        versions = sorted(self._versions())
        needed = set()
        for checkpoint in checkpoint_steps:
            for name, current in self._steps.items():
                earlier = [path for kind, step, path in versions if kind == name and step <= checkpoint]
                needed |= set(earlier[-1:] if current > checkpoint else ())
        for _, _, path in versions:
            if path not in needed:
                path.unlink()

    def _versions(self) -> Iterator[tuple[str, int, Path]]:
        for path in list(self._superseded.glob("*-*.pt")):
            name, _, step = path.stem.rpartition("-")
            if step.isdigit():
                yield name, int(step), path

"""Finds and opens the weights that `eval`, `predict` and `export` work on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.assembly.trust import require_trust
from trainkit.data.info import DataInfo
from trainkit.engine import devices
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.tensor_files import load_state
from trainkit.runs import formats
from trainkit.runs.folder import RunFolder
from trainkit.runs.monitor import Monitor
from trainkit.runs.sweep_folder import SweepFolder


@dataclass(frozen=True)
class Trained:
    path: Path
    content: Mapping[str, Any]
    info: DataInfo

    @staticmethod
    def open(run: str | Path, weights: str | None, trust: bool, sections: Iterable[str] | None) -> "Trained":
        """`sections` are those of the stored config that will be built; None for all."""
        path = _find(Path(run).expanduser(), weights)
        content = formats.read(path)
        if "model" not in content.get("config", {}):
            raise UsageError(f"{path} was trained from Python and names no architecture. Load its `model` state dict.")
        if not trust:
            require_trust(content["config"], path, sections)
        return Trained(path, content, DataInfo.from_dict(content["data"]))

    @property
    def config(self) -> Mapping[str, Any]:
        return self.content["config"]

    @property
    def evaluated_with(self) -> Mapping[str, Any]:
        return self.content["evaluated_with"]

    def describe(self) -> str:
        kind = "EMA" if self.content.get("averaged") else "live"
        when = f"epoch {self.content['epoch']}, step {self.content['step']}"
        return f"Weights: {terminal.short_path(self.path)} ({kind} model, {when})"

    def model(self, blueprint: Blueprint | None = None) -> nn.Module:
        """On the CPU, in evaluation mode."""
        model = (blueprint or Blueprint(self.config)).model(self.info, restoring=True)
        try:
            load_state(model, self.content["model"])
        except RuntimeError as error:
            raise UsageError(
                f"{self.path} does not fit the model that its config builds. {' '.join(str(error).split())[:300]}"
            ) from None
        if self.evaluated_with["channels_last"]:
            devices.set_layout(model, torch.channels_last)
        return model.eval()

    def precision_on(self, device: torch.device) -> str:
        """As in the run's evaluations where this device can do that, otherwise fp32."""
        precision = self.evaluated_with["precision"] if device.type == self.evaluated_with["device"] else "fp32"
        return devices.precision_on(device, "auto") if precision == "bf16" and device.type == "cuda" else precision


def _find(run: Path, name: str | None) -> Path:
    if run.is_file():
        if name is not None:
            raise UsageError(f"--weights chooses among a run folder's files, and {run} is a file. Drop one.")
        return run
    if SweepFolder(run).is_sweep():
        raise UsageError(f"{run} is a sweep. Name one of its trials; `{terminal.command()} compare` shows the best.")
    if not run.is_dir():
        raise UsageError(f"There is no run folder or weights file {run}.")
    folder = RunFolder(run)
    present = {path.stem: path for path in [*folder.checkpoints.glob("last.pt"), *folder.weights.glob("[!.]*.pt")]}
    if name is not None and name not in present:
        raise UsageError(f"--weights: {run} has no {name}. {suggest(name, present)}")
    summary = folder.summary()
    scored = {n: summary[n] for n in ("best", "best_ema") if summary.get(n) and n in present}
    ranked = sorted(scored, key=lambda n: -Monitor("value", scored[n]["mode"]).score(scored[n]))
    for candidate in [name] if name else [*ranked, "best", "final", "last"]:
        if candidate in present:
            return present[candidate]
    raise UsageError(f"{run} has no weights yet. Is it a run folder?")

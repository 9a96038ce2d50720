"""Finds and opens the weights that `eval`, `predict` and `export` work on."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.assembly.trust import admitted, require_trust
from trainkit.data.info import DataInfo
from trainkit.data.inputs.base import Input
from trainkit.data.portable import from_stored
from trainkit.engine import devices
from trainkit.foundations import env_vars
from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.errors import UsageError, in_brief, listing
from trainkit.foundations.tensor_files import load_state
from trainkit.models import probe
from trainkit.outputs.base import Output
from trainkit.outputs.implied import implied_output
from trainkit.runs import formats
from trainkit.runs.find_weights import find_weights
from trainkit.runs.mirror.places import shown
from trainkit.tasks.base import Task
from trainkit.workflows.code_of_weights import CodeOfWeights, copy_behind
from trainkit.workflows.own_runs import are_own_weights


class Pipeline(NamedTuple):
    """What stands before and behind the model in a prediction."""

    input: Input
    output: Output
    task: Task | None
    """Only built for an output of the user's own, which may need it."""


@dataclass(frozen=True)
class Trained:
    path: Path
    content: Mapping[str, Any]
    info: DataInfo
    is_trusted: bool
    code: CodeOfWeights
    """Build and run the model within its `in_use`."""

    @staticmethod
    def open(run: str | Path, weights: str | None, trust: bool, sections: Iterable[str] | None) -> "Trained":
        """`sections` are those of the stored config that will be built; None for all."""
        path = find_weights(run, weights)
        content = formats.read(path)
        if "model" not in content.get("config", {}):
            raise UsageError(f"{path} was trained from Python and names no architecture. Load its `model` state dict.")
        trust = trust or are_own_weights(content, copy_behind(path, content))
        content["config"] = admitted(content["config"], path, trust, sections)
        if content["config"].get("probe"):
            content["model"] = probe.merged(content["model"])
        code = CodeOfWeights(path, content, trust)
        return Trained(path.absolute(), content, DataInfo.from_dict(content["data"]), trust, code)

    def on_base(self, base: str | None) -> "Trained":
        """For adapters whose base model is now at another place."""
        if base is None:
            return self
        if "sha256" not in (self.info.base_model or {}):
            raise UsageError(f"--base is for LoRA's adapters, and {self.path} holds a whole model. Drop it.")
        config = {**self.config, "model": {**self.config["model"], "name": base, "revision": None}}
        return dataclasses.replace(self, content={**self.content, "config": config})

    @property
    def config(self) -> Mapping[str, Any]:
        return self.content["config"]

    @property
    def evaluated_with(self) -> Mapping[str, Any]:
        return self.content["evaluated_with"]

    def describe(self) -> str:
        kind = "EMA" if self.content.get("averaged") else "live"
        when = f"epoch {self.content['epoch']}, step {self.content['step']}"
        weights = f"Weights: {shown(self.path)} ({kind} model, {when})"
        code = self.code.describe()
        return f"{weights}\n{code}" if code else weights

    def model(self, blueprint: Blueprint | None = None) -> nn.Module:
        """On the CPU, in evaluation mode."""
        with self.code.at_home():
            model = (blueprint or Blueprint(self.config)).model(self.info, restoring=True)
        self._load("model", model)
        if self.evaluated_with["channels_last"]:
            devices.set_layout(model, torch.channels_last)
        return model.eval()

    def task(self, blueprint: Blueprint | None = None, info: DataInfo | None = None, strict: bool = True) -> Task:
        """On the CPU, in evaluation mode."""
        with self.code.at_home():
            task = (blueprint or Blueprint(self.config)).task(info or self.info)
        self._load("task", task, strict)
        return task.eval()

    def pipeline(self) -> Pipeline:
        self._refuse_to_leave_layers_out()
        stored = {name: self.content[name] for name in ("input", "output")}
        is_users = stored["output"] is not None and stored["output"]["_target_"] not in BUILT_IN["output"]
        if not self.is_trusted:
            require_trust({**stored, "task": self.config["task"] if is_users else None}, self.path)
        stored = env_vars.filled(stored, str(self.path))
        # Building the task comes first, since that imports the module which registers the output.
        task = self.task() if is_users else None
        with self.code.at_home():
            reader = from_stored("input", stored["input"])
            output = from_stored("output", stored["output"]) if stored["output"] else implied_output(self.info)
        return Pipeline(reader, output, task)

    def input(self) -> Input:
        """Without the output, which may need the task."""
        stored = {"input": self.content["input"]}
        if not self.is_trusted:
            require_trust(stored, self.path)
        return from_stored("input", env_vars.filled(stored, str(self.path))["input"])

    def precision_on(self, device: torch.device) -> str:
        """As in the run's evaluations where this device can do that, otherwise fp32."""
        precision = self.evaluated_with["precision"] if device.type == self.evaluated_with["device"] else "fp32"
        may_lack_it = precision == "bf16" and device.type == "cuda"
        return devices.precision_on(device, "bf16_or_fp32") if may_lack_it else precision

    def _refuse_to_leave_layers_out(self) -> None:
        """A built-in task scores the model alone: only its losses can have parameters."""
        target = str(self.config["task"]["_target_"])
        is_built_in = BUILT_IN["task"].get(target, target).startswith("trainkit.")
        if self.content["task_parameters"] and not is_built_in:
            raise UsageError(
                f"The task's own layers ({listing(self.content['task_parameters'], most=3)}) would be left out of "
                "predictions. Define Task.output to say how they are used. It is stored with the weights, so then "
                "train again, or resume for one more step and add --weights final."
            )

    def _load(self, name: str, module: nn.Module, strict: bool = True) -> None:
        try:
            load_state(module, self.content[name], strict)
        except RuntimeError as error:
            detail = in_brief(error)
            raise UsageError(f"{self.path} does not fit the {name} that its config builds. {detail}") from None

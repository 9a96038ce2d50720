"""What the model takes and gives, as weights files record it for `predict` and `export`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from torch import nn

from trainkit.data.bundle import Data
from trainkit.data.inputs import forms
from trainkit.data.inputs.base import Input
from trainkit.data.inputs.tensors import Tensors
from trainkit.data.portable import remade, to_stored
from trainkit.engine.model_inputs import watched_inputs
from trainkit.foundations import env_vars
from trainkit.foundations.arguments import signature_of
from trainkit.foundations.errors import UsageError
from trainkit.outputs.base import Output
from trainkit.runs.formats import Snapshots
from trainkit.tasks.base import Task, has_own_output, output_of, refuse_hidden_layers

_OBSERVED_STEPS = 8


class Interface:
    def __init__(self, data: Data, task: Task, model: nn.Module | None) -> None:
        """`model` is None if one rank cannot call it alone."""
        refuse_hidden_layers(task)
        self._task = task
        self._model = model
        self._form: forms.Form | None = None
        self.output: Output | None = output_of(task, data.info)
        self._declared_input = (self.output and self.output.input()) or data.input
        for key, stored in self.stored({}).items():
            Snapshots().check(stored, key)

    @property
    def input(self) -> Input:
        """Where the data declares none, it is ready tensors in the form of the first training batches."""
        return self._declared_input or Tensors(self._form)

    def observe(self, step: int, batch: Any) -> None:
        if step > _OBSERVED_STEPS and self._form is not None:
            return
        if self._declared_input is None and (inputs := self.inputs_of(batch)) is not None:
            is_a_guess = isinstance(inputs, Mapping) and type(self._task).model_inputs is Task.model_inputs
            if self._form is None and is_a_guess and self._model is not None:
                inputs = inputs if (watched := watched_inputs(self._task, self._model, batch)) is None else watched
            try:
                self._form = self._form or forms.with_keys(forms.form_of(inputs), inputs, batch)
                forms.note_varying_axes(self._form, inputs)
            except RuntimeError:  # such as a nested tensor, which has no shape. Only `export` needs the form.
                self._form = {"value": None}

    def inputs_of(self, batch: Any) -> Any:
        if (picked := self.input.picked_from(batch)) is not None:
            return picked
        with suppress(UsageError):  # a subclass may train on batches that its base task cannot take apart
            return None if batch is None else self._task.model_inputs(batch)
        return None

    def stored(self, scores: Mapping[str, float]) -> dict[str, Any]:
        """`scores` are from the latest validation of the weights that it is stored with."""
        output = None
        if self.output is not None:
            taken = signature_of(type(self.output)).parameters  # a subclass's constructor may take fewer
            tuned = {name: value for name, value in self.output.from_validation(scores).items() if name in taken}
            output = to_stored("output", self.output) | tuned
        ends = env_vars.unfilled({"input": to_stored("input", self.input), "output": output})
        return ends | {"task_parameters": self._left_out()}

    def tuned_like(self, stored: Mapping[str, Any] | None) -> Output | None:
        """The output with what validation has decided for a stored one."""
        own = to_stored("output", self.output) if self.output else {}
        if not (self.output and stored and own["_target_"] == stored["_target_"]):
            return self.output
        return remade(self.output, {name: stored[name] for name in stored.keys() - own.keys()})

    def continue_from(self, stored: Mapping[str, Any]) -> None:
        self._form = stored["input"].get("form")

    def _left_out(self) -> list[str]:
        """The task's trainable parameters, unless its own output accounts for them."""
        if self.output is not None and (self.output.ignores_the_task or has_own_output(self._task)):
            return []
        return [name for name, parameter in self._task.named_parameters() if parameter.requires_grad]

"""An optimizer's state, stored by parameter name so that it survives a change of groups or settings."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations import dtensors


class OptimizerState:
    def __init__(self, optimizer: torch.optim.Optimizer, parameters: Mapping[str, nn.Parameter]) -> None:
        self.type = type(optimizer).__name__
        self._optimizer = optimizer
        names = {parameter: name for name, parameter in parameters.items()}
        held = (parameter for group in optimizer.param_groups for parameter in group["params"])
        self._names = [names.get(parameter, f"#{position}") for position, parameter in enumerate(held)]
        self._configured = self._settings()

    def state_dict(self) -> dict[str, Any]:
        state = self._optimizer.state_dict()["state"]
        return {
            "type": self.type,
            "state": {self._names[key] if isinstance(key, int) else key: value for key, value in state.items()},
            "groups": self._settings(),
            "configured": self._configured,
        }

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        """A group's setting continues from its stored value, unless it is now configured differently."""
        current = self._optimizer.state_dict()
        for name, group in zip(self._configured, current["param_groups"], strict=True):
            for key, value in stored["groups"].get(name, {}).items():
                if repr(stored["configured"][name].get(key)) == repr(self._configured[name].get(key)):
                    group[key] = value
        positions = {name: position for position, name in enumerate(self._names)}
        held = [parameter for group in self._optimizer.param_groups for parameter in group["params"]]
        is_sharded = any(map(dtensors.is_sharded, held))
        for name, state in stored["state"].items():
            if name in positions:
                if is_sharded:
                    state = {key: _own_part(value, held[positions[name]]) for key, value in state.items()}
                current["state"][positions[name]] = {**current["state"].get(positions[name], {}), **state}
        self._optimizer.load_state_dict(current)
        match_layout(self._optimizer)

    def _settings(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                key: value
                for key, value in group.items()
                if key not in ("params", "param_names") and not callable(value)
            }
            for name, group in zip(group_names(self._optimizer), self._optimizer.param_groups, strict=True)
        }


def _own_part(value: Any, parameter: Tensor) -> Any:
    """Of state that was saved whole. It is a copy, since the stored tensor is a view of the file."""
    if not isinstance(value, Tensor) or dtensors.is_sharded(value):
        return value
    goes_by_rows = value.shape[:1] == parameter.shape[:1] and value.numel() == parameter.numel()
    return dtensors.sharded_like(parameter, value) if goes_by_rows and dtensors.is_sharded(parameter) else value.clone()


def group_names(optimizer: torch.optim.Optimizer) -> list[str]:
    return [str(group.get("name", position)) for position, group in enumerate(optimizer.param_groups)]


def match_layout(optimizer: torch.optim.Optimizer) -> None:
    """Fused kernels walk a parameter and its state through memory together, so their strides must agree."""
    for parameter, state in optimizer.state.items():
        for key, value in state.items() if isinstance(parameter, Tensor) else ():
            same_shape = isinstance(value, Tensor) and not value.is_sparse and value.shape == parameter.shape
            if same_shape and not dtensors.is_sharded(parameter) and value.stride() != parameter.stride():
                state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)

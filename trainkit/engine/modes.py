"""Which modules train in training mode, and which the user or a hook has put in eval mode."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from torch import nn

Snapshot = dict[nn.Module, bool]


class Modes:
    """A part in eval mode was put there on purpose, and stays. A whole model in eval mode was only left there."""

    def __init__(self, roots: Mapping[str, nn.Module]) -> None:
        self._roots = roots
        self._frozen: list[nn.Module] = []
        self._intended: dict[nn.Module, Snapshot] = {}
        """For each root, the modes that it trains in."""
        self._witnesses: Snapshot = {}
        """A few modules whose mode shows, at no cost, that `eval()` or `train()` was called on a whole root."""
        self._at_first_step: dict[str, dict[str, bool]] = {}
        self._stored: Mapping[str, Any] = {}

    def start(self, frozen: Iterable[nn.Module]) -> None:
        """Enter training mode. `frozen` are the layers that the optimizer's rules have frozen."""
        self._frozen = list(frozen)
        for root in self._roots.values():
            in_eval = {module for module in root.modules() if not module.training}
            if _is_wholly(root, training=False):  # as a pretrained model arrives
                in_eval = {inner for module in in_eval if _is_frozen(module) for inner in module.modules()}
            self._enter_training(root, in_eval)
        self._remember()

    def begin_training(self) -> None:
        """After `before_train`, which a resumed run repeats. What hooks changed later than that is applied again."""
        self.settle()
        self._at_first_step = self._flags()
        for name, module in self._named_modules():
            if name in self._stored.get("training", {}):
                _set_alone(module, self._stored["training"][name])
        for name, parameter in self._named_parameters():
            if name in self._stored.get("requires_grad", {}):
                parameter.requires_grad_(self._stored["requires_grad"][name])
        self._remember()

    def trains(self, module: nn.Module) -> bool:
        """Whether it is in training mode during a step."""
        return any(modes.get(module, False) for modes in self._intended.values())

    def kept_in_eval(self) -> dict[str, nn.Module]:
        """The outermost modules that are in eval mode during a step, by name."""
        found: dict[str, nn.Module] = {}
        for name, module in self._named_modules():
            if not self.trains(module) and not any(name.startswith(f"{outer}.") for outer in found):
                found[name] = module
        return found

    def settle(self) -> None:
        """Keep the modes that hooks have set, except for an `eval()` of the whole."""
        for root, modes in self._intended.items():
            if _is_wholly(root, training=False):
                _restore(modes)
        self._remember()

    def recover(self) -> None:
        """After events in which hooks sample or evaluate. There, `train()` of the whole spares frozen parts."""
        for root, modes in self._intended.items():
            if _is_wholly(root, training=True):
                _restore({module: False for module, trains in modes.items() if not trains and _is_fixed(module)})
        self.settle()

    def are_disturbed(self) -> bool:
        """Whether `settle` or `recover` has anything to undo."""
        for module, training in self._witnesses.items():  # noqa: SIM110 (asked each step)
            if module.training != training:
                return True
        return False

    @contextmanager
    def around_evaluation(self) -> Iterator[None]:
        self.recover()
        try:
            yield
        finally:
            self.recover()

    def state_dict(self) -> dict[str, Any]:
        """What hooks have changed since the first step. A resumed run gets the rest as it did before."""
        self.recover()
        return {
            kind: {name: flag for name, flag in flags.items() if flag != self._at_first_step[kind].get(name)}
            for kind, flags in self._flags().items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stored = state

    def _enter_training(self, root: nn.Module, in_eval: Collection[nn.Module]) -> None:
        root.train()  # a module's own `train` may keep further parts in eval mode
        _restore({module: module.training and module not in in_eval for module in root.modules()})
        for module in self._frozen:
            module.eval()

    def _remember(self) -> None:
        self._intended = {root: _snapshot(root) for root in self._roots.values()}
        self._witnesses = {}
        for root, modes in self._intended.items():
            fixed_in_eval = (module for module, trains in modes.items() if not trains and _is_fixed(module))
            self._witnesses |= {module: modes[module] for module in (root, *islice(fixed_in_eval, 1))}

    def _flags(self) -> dict[str, dict[str, bool]]:
        return {
            "training": {name: module.training for name, module in self._named_modules()},
            "requires_grad": {name: parameter.requires_grad for name, parameter in self._named_parameters()},
        }

    def _named_modules(self) -> Iterator[tuple[str, nn.Module]]:
        for prefix, root in self._roots.items():
            yield from root.named_modules(prefix=prefix)

    def _named_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        for prefix, root in self._roots.items():
            yield from root.named_parameters(prefix)


@contextmanager
def evaluating(*roots: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Afterwards each module is in the mode that it was in."""
    before = [_snapshot(root) for root in roots]
    for root in roots:
        root.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for modes in before:
            _restore(modes)


def _snapshot(root: nn.Module) -> Snapshot:
    return {module: module.training for module in root.modules()}


def _restore(modes: Snapshot) -> None:
    """Through `train`, which a module may have overridden. Parents come first, so children have the last word."""
    for module, training in modes.items():
        if module.training != training:
            module.train(training)


def _set_alone(module: nn.Module, training: bool) -> None:
    """Leave its children as they are."""
    _restore(_snapshot(module) | {module: training})


def _is_wholly(root: nn.Module, training: bool) -> bool:
    return all(module.training == training for module in root.modules())


def _is_fixed(module: nn.Module) -> bool:
    return not any(parameter.requires_grad for parameter in module.parameters())


def _is_frozen(module: nn.Module) -> bool:
    return _is_fixed(module) and next(module.parameters(), None) is not None

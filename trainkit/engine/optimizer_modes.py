"""Optimizers with `train()` and `eval()`, such as schedule-free ones, which evaluate other weights than they step."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from trainkit.foundations.errors import UsageError


class OptimizerModes:
    def __init__(self, optimizers: Iterable[Any]) -> None:
        self._optimizers = [one for one in optimizers if hasattr(one, "train") and hasattr(one, "eval")]
        self._is_training: bool | None = None
        """None until the first switch: a checkpoint may have been saved in either mode."""

    def refuse_any(self) -> None:
        """Under FSDP: one rank may save the weights while the others have not switched their shards."""
        for optimizer in self._optimizers:
            raise UsageError(
                f"{type(optimizer).__name__} has train() and eval() modes, which trainer.parallel=fsdp does not "
                "support. Choose another optimizer, or use trainer.parallel=ddp."
            )

    def train(self) -> None:
        if not self._is_training:
            self._is_training = True
            for optimizer in self._optimizers:
                optimizer.train()

    def eval(self) -> None:
        self._is_training = False
        for optimizer in self._optimizers:
            optimizer.eval()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switching there and back rounds the weights. They are put back exactly, so evaluating changes no result."""
        if self._is_training is False or not self._optimizers:
            yield
            return
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        saved = [(parameter, parameter.detach().clone()) for group in groups for parameter in group["params"]]
        self.eval()
        try:
            yield
        finally:
            self.train()
            with torch.no_grad():
                for parameter, before in saved:
                    parameter.copy_(before)

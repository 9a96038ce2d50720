"""What a module finds as `self.trainer`, and so in `self.current_epoch` and `self.global_step`."""

from collections.abc import Callable
from typing import Any

from trainkit.foundations import process
from trainkit.foundations.errors import UsageError, listing

_FACTS: dict[str, Callable[[Any], Any]] = {
    "current_epoch": lambda trainer: trainer.epoch - 1,
    "global_step": lambda trainer: trainer.step,
    "max_epochs": lambda trainer: trainer.progress.total_epochs,
    "max_steps": lambda trainer: trainer.total_steps,
    "estimated_stepping_batches": lambda trainer: trainer.total_steps,
    "num_training_batches": lambda trainer: trainer.steps_per_epoch,
    "optimizers": lambda trainer: [trainer.optimizer],
    "sanity_checking": lambda trainer: trainer.events.current.is_dry,
    "global_rank": lambda trainer: trainer.rank,
    "local_rank": lambda _: process.local_rank(),
    "world_size": lambda trainer: trainer.world_size,
    "is_global_zero": lambda trainer: trainer.rank == 0,
    "logger": lambda _: None,
    "loggers": lambda _: [],
    "progress_bar_callback": lambda _: None,
}


class TrainerView:
    def __init__(self, trainer: Callable[[], Any]) -> None:
        self._trainer = trainer

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _FACTS:
            raise UsageError(
                f"self.trainer has no {name} in trainkit; a Hook gets the real trainer. It has {listing(_FACTS, 12)}."
            )
        return _FACTS[name](self._trainer())

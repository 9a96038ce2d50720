"""`Task.precompute_rows`: values that the starting model gives each sample once. Checkpoints and weights keep them."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from trainkit.data.loaders import Loader
from trainkit.data.split import MicroBatch, Split
from trainkit.engine import devices
from trainkit.engine.evaluator import Evaluator
from trainkit.engine.learner import Learner
from trainkit.engine.modes import evaluating
from trainkit.foundations import out_of_memory, terminal
from trainkit.foundations.errors import UsageError
from trainkit.tasks.base import precomputes


@dataclass
class Precomputed:
    splits: Mapping[str, Any]
    loaders: Mapping[str, Loader]
    learner: Learner
    evaluator: Evaluator
    start: int | None = None
    """A checksum of the weights that gave the values."""
    _values: dict[str, Tensor] = field(default_factory=dict)
    """By the split's fingerprint."""

    def __post_init__(self) -> None:
        self.is_wanted = precomputes(self.learner.task)
        if self.is_wanted and not all(isinstance(split, Split) for split in self.splits.values()):
            raise UsageError("This task keeps a value for each sample, which a stream does not allow. Use a Dataset.")

    def missing(self) -> list[str]:
        """The names of the splits that have no values yet."""
        return [name for name in self.loaders if self.is_wanted and self.loaders[name].precomputed is None]

    def before_step(self, steps_done: int) -> None:
        """Collective."""
        if not (names := self.missing()):
            return
        if steps_done:
            raise UsageError(
                f"The {names[0]} samples have changed, and this task needs values for them from the model as it was "
                "before step 1. Restore the data, or start a new run with init_from=."
            )
        self.start = self.checksum()
        for name in names:
            self.fill(name)

    def fill(self, name: str, parts: Iterable[MicroBatch] | None = None) -> None:
        """From the model as it is now: for the whole split, or only for `parts`. Collective."""
        loader, split, evaluator = self.loaders[name], self.splits[name], self.evaluator
        if parts is None:
            parts = evaluator.stopping.interruptibly(loader.one_pass(evaluator.batch_size))
            total = len(range(0, len(split), evaluator.batch_size * evaluator.group.size))
            parts = terminal.with_progress(parts, total, f"Running the starting model on {name}")
        # In the precision of the steps that will use them, so that the two agree at first.
        found = self._computed(parts, self.learner.precision if name == "train" else evaluator.precision)
        indices, rows = (torch.cat(column) for column in zip(*found, strict=True))
        values = rows.new_zeros(len(split), *rows.shape[1:])
        values[indices] = rows
        self._values[split.fingerprint()] = loader.precomputed = values

    def checksum(self) -> int:
        """Of the model's saved state. Collective."""
        state, value = self.learner.parallel.whole_state(self.learner.model), 0
        for tensor in state.values() if self.evaluator.group.rank == 0 else ():
            if isinstance(tensor, Tensor):
                value = zlib.crc32(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data, value)
        return self.evaluator.group.from_main(value)

    def state_dict(self) -> dict[str, Any]:
        return {"start": self.start, "values": self._values}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.start, self._values = state["start"], dict(state["values"])
        for name, loader in self.loaders.items():
            loader.precomputed = self._values.get(self.splits[name].fingerprint())

    @out_of_memory.advising(out_of_memory.IN_EVALUATION)
    def _computed(self, parts: Iterable[MicroBatch], precision: str) -> list[tuple[Tensor, Tensor]]:
        task, model = self.learner.task, self.learner.model
        own = []
        with evaluating(task, model), self.learner.parallel.gathered(model):
            for part in parts:
                with devices.autocast(self.learner.device, precision):
                    rows = task.precompute_rows(model, part.batch)
                if not isinstance(part.batch, Mapping) or len(rows) != len(part.indices):
                    raise UsageError(
                        f"{type(task).__name__}.precompute_rows needs batches that are dicts, and must return a tensor "
                        "with a row for each sample."
                    )
                own.append((torch.tensor(part.indices), rows.cpu()))
            return [pair for of_rank in self.evaluator.group.gather(own) for pair in of_rank]

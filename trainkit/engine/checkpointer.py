"""Finds, saves and loads checkpoints and weights. Rank 0 writes all but the shards; every rank reads for itself."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor, nn

from trainkit.foundations import tensor_files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.runs import formats
from trainkit.runs.checkpoints import CheckpointFiles, ReadOnce
from trainkit.runs.find_weights import best_among
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.weights import WeightsFiles


class Stateful(Protocol):
    def weights(self, model: nn.Module) -> Mapping[str, Any] | None: ...
    def checkpoint(self) -> Mapping[str, Any]: ...
    def sharded_parameter(self) -> Tensor | None: ...
    def restore(self, stored: Mapping[str, Any]) -> None: ...


class Checkpointer:
    def __init__(self, contents: Stateful, folder: RunFolder, group: Group, keep: int | None, read: ReadOnce) -> None:
        self._contents = contents
        self._folder = folder
        self._group = group
        self._read = read
        self._checkpoints = CheckpointFiles(folder, keep, read)
        self._weights = WeightsFiles(folder)
        self._weights_steps: Mapping[str, int] = {}
        self.resumed_from: Path | None = None

    def restore(self) -> None:
        """Load the newest whole checkpoint, if there is one. Writes nothing. Collective."""
        like = self._contents.sharded_parameter()
        self._read.maps_files = like is not None
        self.resumed_from = self._group.on_main(self._choose)
        if self.resumed_from is not None:
            stored = self._read.with_tensors(self.resumed_from, like)
            self._weights_steps = stored["weights"]
            self._contents.restore(stored)
        self._read.forget()

    def rewind(self) -> None:
        """Take the checkpoints and weights back to where the run continues from."""
        if self._group.rank == 0:
            self._checkpoints.settle_on(self.resumed_from)
            self._weights.rewind(self._weights_steps)

    def save(self, step: int, wait: bool) -> None:
        """Without `wait`, the file is written while training goes on. Collective."""
        state = {**self._contents.checkpoint(), "weights": self._weights.steps()}
        if (like := self._contents.sharded_parameter()) is not None:
            self._checkpoints.save_sharded(step, state, self._group, like)
            if wait:
                self._checkpoints.wait()
        elif self._group.rank == 0:
            self._checkpoints.save(step, state)
        if wait:
            self._group.on_main(self._prune_weights)

    def save_weights(self, name: str, model: nn.Module) -> None:
        if (content := self._contents.weights(model)) is not None:
            self._checkpoints.wait()
            self._weights.save(name, content)
            self._prune_weights()

    def best_weights(self, records: Mapping[str, Any]) -> str:
        """The name of those that `predict` will take, once the final ones are saved. Collective."""
        return self._group.on_main(
            lambda: best_among({path.stem for path in self._folder.weights.glob("*.pt")}, records) or "final"
        )

    def read_weights(self, name: str) -> Mapping[str, Any] | None:
        """Every rank maps the file. Only one with a disk of its own needs rank 0's copy. Collective."""
        path = self._folder.weights / f"{name}.pt"
        stored = None
        with suppress(UsageError):
            stored = formats.in_todays_form(tensor_files.read(path, mapped=True), path)
        steps = self._group.gather(stored and stored["step"])
        if steps[0] is None:
            terminal.warn(f"{path} cannot be read, so the last scores are those of the final weights.")
            return None
        return stored if len(set(steps)) == 1 else self._group.from_main(stored)

    def wait(self) -> None:
        """Until the latest checkpoint is on disk."""
        self._checkpoints.wait()

    def raise_if_failed(self) -> None:
        self._checkpoints.raise_if_failed()

    def close(self) -> None:
        self._checkpoints.close()

    def _prune_weights(self) -> None:
        self._checkpoints.wait()  # pruning must know every checkpoint
        self._weights.prune(self._checkpoints.numbered())

    def _choose(self) -> Path | None:
        if path := self._checkpoints.newest_whole():
            return path
        # Starting over discards the folder's weights and log, which is right only if they are a false start.
        status = self._folder.summary().get("status")
        if status in DONE or (status == "interrupted" and not self._checkpoints.numbered()):
            raise UsageError(
                f"{self._folder.path} has no whole checkpoint to continue from. "
                "Start a new run from its weights, with init_from= and another run.dir."
            )
        terminal.say("The run has no checkpoint yet, so it starts from its beginning.")
        return None

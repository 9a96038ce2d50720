"""The user's own code for trusted weights: their run's copy, or for a file on its own, what Python finds here."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from trainkit.foundations import terminal, workdir
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.registry import MissingModule
from trainkit.runs.folder import RunFolder
from trainkit.runs.own_code.choice import Choice, differing_from
from trainkit.runs.own_code.copies import Copy


def copy_behind(path: Path, content: Mapping[str, Any]) -> Copy | None:
    """Of the run that holds this weights file."""
    run = RunFolder(path.absolute().parent.parent)
    is_in_a_run = path.absolute().parent in (run.weights, run.checkpoints) and run.is_run()
    return Copy.behind(run.path, content.get("code", {})) if is_in_a_run else None


class CodeOfWeights:
    def __init__(self, path: Path, content: Mapping[str, Any], trust: bool) -> None:
        self._path = path
        self._copy = copy_behind(path, content) if trust else None
        self._digests = content.get("code", {}) if trust else {}
        self._workdir = workdir.of(content["config"]) if trust else None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            with self._choice.in_use() if self._choice else nullcontext():
                yield
        except MissingModule as error:
            if self._copy or not self._digests:
                raise
            raise UsageError(
                f"{error}\n{self._path.name} holds no code, and was trained with {listing(self._digests)}. "
                "Name its run folder, which has a copy, or run this command beside those files."
            ) from None

    def at_home(self) -> AbstractContextManager[None]:
        """Within `in_use`, for building components and for reading their data."""
        return workdir.entered(self._workdir)

    def describe(self) -> str | None:
        return self._choice.describe() if self._choice else None

    @cached_property
    def _choice(self) -> Choice | None:
        """Made once, with its warning."""
        if self._copy is None:
            if self._digests and (differing := differing_from(self._digests)):
                terminal.warn(
                    f"{self._path.name} was trained with another version of {listing(differing)}. "
                    "It holds no code, so the files here are used. Its run folder has a copy of its own."
                )
            return None
        choice = Choice(self._copy, self._workdir)
        if warning := choice.warning():
            terminal.warn(warning)
        return choice

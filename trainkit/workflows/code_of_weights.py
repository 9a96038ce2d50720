"""The user's own code for trusted weights: their run's copy, or for a file on its own, what Python finds here."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.registry import MissingModule
from trainkit.runs.folder import RunFolder
from trainkit.runs.own_code.choice import Choice, choose, differing_from
from trainkit.runs.own_code.copies import Copy


class CodeOfWeights:
    def __init__(self, path: Path, digests: Mapping[str, str], trust: bool) -> None:
        """`digests` are those of the source files that the weights were trained with."""
        run = RunFolder(path.absolute().parent.parent)
        is_in_a_run = path.absolute().parent in (run.weights, run.checkpoints) and run.is_run()
        self._path = path
        self._copy = Copy.behind(run.path, digests) if trust and is_in_a_run else None
        self._digests = digests if trust else {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            with self._choice.in_use():
                yield
        except MissingModule as error:
            if self._copy or not self._digests:
                raise
            raise UsageError(
                f"{error}\n{self._path.name} holds no code, and was trained with {listing(self._digests)}. "
                "Name its run folder, which has a copy, or run this command beside those files."
            ) from None

    def describe(self) -> str | None:
        return self._choice.describe()

    @cached_property
    def _choice(self) -> Choice:
        """Made once, with its warnings."""
        if self._copy is None:
            if self._digests and (differing := differing_from(self._digests)):
                terminal.warn(
                    f"{self._path.name} was trained with another version of {listing(differing)}. "
                    "It holds no code, so the files here are used. Its run folder has a copy of its own."
                )
            return Choice()
        choice = choose(self._copy)
        for warning in choice.passed_over:
            terminal.warn(warning)
        if choice.changed and choice.copy:
            terminal.warn(
                f"The code has changed since the run: {listing(choice.changed, most=20)}. The new code is used. "
                f"For the run's own, set PYTHONPATH={terminal.short_path(choice.copy.path)}."
            )
        return choice

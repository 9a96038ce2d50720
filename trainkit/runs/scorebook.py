"""halving.json: where a halved sweep pauses its trials, and what each scored there.

A trial keeps no trace of a pause once it goes on, so this is the only copy.
"""

import dataclasses
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from trainkit.foundations import files
from trainkit.foundations.arguments import check_fields
from trainkit.foundations.errors import UsageError
from trainkit.runs import recovery
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.runs.upgrade import FORMAT

Scores = dict[str, float | None]
"""The monitored value by trial. None if it was not finite."""


@dataclass
class Scorebook:
    factor: int
    scores: list[Scores]
    """One for each pause, in order."""
    monitor: dict[str, str] = field(default_factory=dict)
    """Its `metric` and `mode`, once a trial has been scored."""

    @staticmethod
    def read(folder: SweepFolder) -> "Scorebook | None":
        stored: dict[str, Any] = files.read_json(folder.halving_file)
        stored.pop("format", None)
        try:
            book = Scorebook(**stored)
            check_fields(book, folder.halving_file.name)
        except (TypeError, UsageError):
            if folder.halving_file.exists():
                remedy = "The earlier scores are lost, so some dropped trials may go on."
                recovery.warn_of_damage(folder.halving_file, remedy)
            return None
        return book

    def write(self, folder: SweepFolder) -> None:
        files.write_json(folder.halving_file, {"format": FORMAT, **dataclasses.asdict(self)})

    def pauses(self) -> list[tuple[Fraction, Scores]]:
        """Each with the share of its steps that a trial has done by then."""
        count = len(self.scores)
        return [(Fraction(1, self.factor ** (count - number)), scores) for number, scores in enumerate(self.scores)]

    def forget(self, trial: str) -> None:
        for scores in self.scores:
            scores.pop(trial, None)

"""A sweep's folder: ordinary run folders, and a record of each trial's config, started or not."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError
from trainkit.runs.folder import RunFolder
from trainkit.runs.upgrade import FORMAT, upgrade


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    def is_sweep(self) -> bool:
        return (self.path / "sweep.json").is_file()

    def refuse_if_foreign(self) -> None:
        if self.is_sweep():
            upgrade("sweep", files.read_json(self.path / "sweep.json"), self.path)  # refuses a newer format
        elif RunFolder(self.path).is_run():
            raise UsageError(f"run.dir: {self.path} holds a single run. Name another folder for the sweep.")
        else:
            RunFolder(self.path).refuse_if_foreign()

    def open(self) -> IO[str]:
        """Create the folder if need be, and lock it."""
        self.refuse_if_foreign()
        lock = RunFolder(self.path).lock()
        files.write_json(self.path / "sweep.json", {"format": FORMAT})
        return lock

    def trial(self, name: str) -> dict[str, Any]:
        """Its `config`, Hydra's `records`, and the `arguments` that repeat it. Empty if there is none."""
        return upgrade("trial", files.read_json(self.path / ".trials" / f"{name}.json"), self.path)

    def trials(self, but: Collection[str] = ()) -> dict[str, dict[str, Any]]:
        """By folder name."""
        names = sorted(path.stem for path in (self.path / ".trials").glob("[0-9]*.json"))
        return {name: trial for name in names if name not in but and (trial := self.trial(name))}

    def record(
        self,
        name: str,
        config: Mapping[str, Any],
        records: Mapping[str, str],
        arguments: Sequence[str] | None,
    ) -> None:
        files.write_json(
            self.path / ".trials" / f"{name}.json",
            {"format": FORMAT, "config": config, "records": records, "arguments": arguments},
        )

    def output_file(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"


def trial_name(number: int, swept: Sequence[str]) -> str:
    """`003_lr-0.1_seed-2`: nothing that a shell would need quoted."""
    pairs = (override.partition("=") for override in swept)
    words = [f"{key.rpartition('.')[2]}-{value.rpartition('/')[2][:12]}" for key, _, value in pairs]
    return "_".join([f"{number:03}", *(re.sub(r"[^A-Za-z0-9._-]", "", word) for word in words)])[:80]

"""A sweep's folder: ordinary run folders, and a record of each trial's config, started or not."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.foundations import config_limits, files
from trainkit.foundations.errors import UsageError
from trainkit.runs import recovery
from trainkit.runs.folder import RECORDS, RunFolder
from trainkit.runs.upgrade import FORMAT, upgrade

_TRIAL_NAME = re.compile(r"[0-9]+(_.*)?")


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    def is_sweep(self) -> bool:
        return self._mark.is_file() or (self.path / ".trials").is_dir()

    @property
    def _mark(self) -> Path:
        return self.path / "sweep.json"

    @property
    def halving_file(self) -> Path:
        return self.path / "halving.json"

    @property
    def search_file(self) -> Path:
        """A search's command, and the point of each of its trials."""
        return self.path / "search.json"

    def is_search(self) -> bool:
        return self.search_file.is_file()

    def _record_file(self, name: str) -> Path:
        return self.path / ".trials" / f"{name}.json"

    def refuse_if_foreign(self) -> None:
        if self.is_sweep():
            if "format" not in upgrade("sweep", files.read_json(self._mark), self.path):  # refuses a newer one
                recovery.warn_of_damage(self._mark, "It is written again; the trials are not affected.")
        elif RunFolder(self.path).is_run():
            raise UsageError(f"run.dir: {self.path} holds a single run. Name another folder for the sweep.")
        else:
            RunFolder(self.path).refuse_if_foreign()

    @contextmanager
    def open(self) -> Iterator[None]:
        """Create the folder if need be, and lock it."""
        self.refuse_if_foreign()
        with RunFolder(self.path).lock(), files.holding(self.path):
            files.write_json(self._mark, {"format": FORMAT})
            yield

    def trial(self, name: str) -> dict[str, Any]:
        """Its `config`, Hydra's `records`, and the `arguments` that repeat it. Empty if there is none."""
        path = self._record_file(name)
        trial = files.read_json(path)
        config_limits.check_config(trial.get("config"), path)
        trial = upgrade("trial", trial, self.path)
        if (
            isinstance(trial.get("config"), dict)
            and "model" in trial["config"]
            and isinstance(trial.get("records"), dict)
        ):
            return _with_safe_fields(trial)
        return self._recovered(name) if self.is_sweep() else {}

    def _recovered(self, name: str) -> dict[str, Any]:
        path = self._record_file(name)
        run = RunFolder(self.path / name)
        config = run.config() if run.is_run() else {}
        # Without any record, the folder may be a copy that the user made. Its config then names the original.
        if config and (path.exists() or Path(str(config.get("run", {}).get("dir"))).name == name):
            recovery.warn_of_damage(path, "The config in the trial's folder is used.")
            return {"config": config, "records": run.records(), "arguments": None}
        if path.exists():
            recovery.warn_of_damage(path, "The trial had not started, so only the sweep's own command can restore it.")
        return {}

    def trials(self, but: Collection[str] = ()) -> dict[str, dict[str, Any]]:
        """By folder name."""
        return {name: trial for name in self.names() if name not in but and (trial := self.trial(name))}

    def lost_records(self) -> list[Path]:
        """Those that are damaged, and have no other copy."""
        return [path for name in self.names() if (path := self._record_file(name)).exists() and not self.trial(name)]

    def names(self) -> list[str]:
        names = {path.stem for path in (self.path / ".trials").glob("*.json")}
        names |= {path.name for path in self.path.glob("[0-9]*")}
        return sorted(filter(_TRIAL_NAME.fullmatch, names))

    def record(
        self,
        name: str,
        config: Mapping[str, Any],
        records: Mapping[str, str],
        arguments: Sequence[str] | None,
    ) -> None:
        files.write_json(
            self._record_file(name),
            {"format": FORMAT, "config": config, "records": records, "arguments": arguments},
        )

    def set_status(self, name: str, status: str, reason: str | None) -> None:
        """Of a trial that has begun. One that someone is running by hand is left alone."""
        run = RunFolder(self.path / name)
        try:
            lock = run.lock()
        except UsageError:
            return
        with lock:
            files.write_json(run.summary_file, run.summary() | {"status": status, "reason": reason})

    def output_file(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"


def _with_safe_fields(trial: Mapping[str, Any]) -> dict[str, Any]:
    """A record's keys become paths in the trial's folder, so only the known ones are kept."""
    records = {name: text for name, text in trial["records"].items() if name in RECORDS and isinstance(text, str)}
    arguments = trial.get("arguments")
    is_command = isinstance(arguments, list) and all(isinstance(argument, str) for argument in arguments)
    return {**trial, "records": records, "arguments": arguments if is_command else None}


def trial_name(number: int, swept: Sequence[str]) -> str:
    """`003_lr-0.1_seed-2`: nothing that a shell would need quoted."""
    pairs = (override.partition("=") for override in swept)
    words = [f"{key.rpartition('.')[2]}-{value.rpartition('/')[2][:12]}" for key, _, value in pairs]
    return "_".join([f"{number:03}", *(re.sub(r"[^A-Za-z0-9._-]", "", word) for word in words)])[:80]

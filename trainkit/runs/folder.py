"""Where a run keeps things. Reading a folder needs no torch."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from trainkit.foundations import config_limits, files, output_files
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.paths import local_path, with_ending
from trainkit.runs import links, recovery
from trainkit.runs.stored_yaml import from_yaml
from trainkit.runs.stored_yaml import to_yaml as to_yaml
from trainkit.runs.upgrade import FORMAT, upgrade

DONE = ("finished", "early_stopped")
COMPOSED_RECORD = ".hydra/config.yaml"
REFERENCES_RECORD = ".hydra/references.yaml"
RECORDS = (COMPOSED_RECORD, REFERENCES_RECORD, ".hydra/hydra.yaml", ".hydra/overrides.yaml")
"""The files that say how a run was composed."""
DATA_BOUND_SHARE = 0.5
"""A run's log and its report both point out loading that takes more of the steps' time."""
_WRITTEN_IN_PLACE = ("train.log", "sweep.log", "metrics.jsonl", "profile.json", output_files.RECORD)
_LITTER = re.compile(r"\.lock|\.mirror\.json|\.DS_Store|\..*\.partial")
_LOCK_PATIENCE_SECONDS = 2  # a run that was just killed may take a moment to let go


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @staticmethod
    def numbered(base: Path) -> "RunFolder":
        """Create `base`, or `base-2` and so on. `mkdir` is atomic, so no two runs get the same one."""
        base.parent.mkdir(parents=True, exist_ok=True)
        number = max(siblings(base), default=0)
        while True:
            number += 1
            path = base if number == 1 else with_ending(base, f"-{number}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            return RunFolder(path)

    @staticmethod
    def existing(path: str | Path) -> "RunFolder":
        folder = RunFolder(local_path(path).absolute())
        if not folder.is_run():
            problem = "has no config.yaml" if folder.path.is_dir() else "is not a folder"
            raise UsageError(f"{path} {problem}. Give the folder of a run, such as runs/digits-cnn.")
        return folder

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def summary_file(self) -> Path:
        return self.path / "summary.json"

    @property
    def environment_file(self) -> Path:
        return self.path / "environment.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def log_file(self) -> Path:
        return self.path / "train.log"

    @property
    def lock_file(self) -> Path:
        return self.path / ".lock"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def weights(self) -> Path:
        return self.path / "weights"

    @property
    def evaluations(self) -> Path:
        return self.path / "evaluations"

    def numbered_checkpoints(self) -> dict[int, Path]:
        """By step, oldest first."""
        paths = self.checkpoints.glob("step-*.pt")
        return dict(sorted((int(m[1]), path) for path in paths if (m := re.fullmatch(r"step-(\d+)", path.stem))))

    def is_run(self) -> bool:
        """A user's project may have a config.yaml too, but not a second of these."""
        return [self.config_file.is_file(), self.lock_file.exists(), self.summary_file.exists()].count(True) >= 2

    def refuse_if_foreign(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"run.dir: {self.path} is a file. Name a folder.")
        if self.path.is_dir() and not self.is_run():
            others = sorted(entry.name for entry in self.path.iterdir() if not _LITTER.fullmatch(entry.name))
            if others:
                raise UsageError(
                    f"run.dir: {self.path} is not a run, and holds {listing(others, most=3)}. "
                    "Name a new or empty folder."
                )

    def lock(self) -> IO[str]:
        """Take the folder for writing."""
        try:
            files.make_folder(self.path)
            handle = self._lock_privately()
        except files.WriteFailed:
            raise
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}. Choose another folder.") from None
        if handle is None:
            raise UsageError(f"{self.path} is in use by a live run. Stop that one first, or choose another run.dir.")
        with ExitStack() as on_failure:
            on_failure.enter_context(handle)
            links.make_private(self._written_in_place())
            on_failure.pop_all()
        return handle

    def _written_in_place(self) -> list[Path]:
        return [*(self.path / name for name in _WRITTEN_IN_PLACE), *self.path.glob("tensorboard/events.*")]

    def _lock_privately(self) -> IO[str] | None:
        links.refuse_unless_plain(self.lock_file)
        handle = files.try_lock(self.lock_file, _LOCK_PATIENCE_SECONDS)
        if handle is not None and self.lock_file.stat().st_nlink > 1:
            with handle:  # only now is it certain that no live run depends on this file
                self.lock_file.unlink()
                return files.try_lock(self.lock_file)
        return handle

    def config(self) -> dict[str, Any]:
        """As plain data: nothing in it is resolved or run. For a damaged file, the summary's copy."""
        copy = self.summary().get("config")
        if (config := self._whole_config(copy)) is not None:
            return self.upgraded(config)
        if copy is None:
            raise UsageError(f"{self.config_file} is damaged, and the folder has no other copy. Start the run again.")
        recovery.warn_of_damage(self.config_file, "The run's other copy of the config is used.")
        return copy

    def _whole_config(self, copy: Mapping[str, Any] | None) -> dict[str, Any] | None:
        text = self._yaml_text(self.config_file)
        config = from_yaml(text, self.config_file)
        if config is None or not copy:
            return config
        forms = config, self.upgraded(config)  # the copy has the keys that an upgrade adds
        return None if any(recovery.is_cut_short(form, text, copy) for form in forms) else config

    def _yaml_text(self, path: Path) -> str:
        """Empty if it is absent or not text."""
        try:
            if not path.is_file():
                return ""
            config_limits.check_file_size(path)
            return path.read_text(encoding="utf-8")
        except UnicodeDecodeError:
            return ""
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None

    def records(self) -> dict[str, str]:
        return {name: self._yaml_text(self.path / name) for name in RECORDS if (self.path / name).is_file()}

    def upgraded(self, config: dict[str, Any]) -> dict[str, Any]:
        """This folder's config in today's form. The summary has the format number."""
        return upgrade("config", config, self.path, self.summary().get("format", FORMAT))

    def write_config(self, config: Mapping[str, Any]) -> None:
        files.write_text(self.config_file, to_yaml(config))

    def summary(self) -> dict[str, Any]:
        """For a damaged file, what the newest whole checkpoint says. Empty before the run has begun."""
        summary = self._whole_summary()
        if summary is not None or not self.is_run():
            return summary or {}
        summary = recovery.rebuilt_summary(self.checkpoints, self.weights)
        if summary:
            recovery.warn_of_damage(self.summary_file, "It is rebuilt from what the run has saved.")
        elif self.summary_file.exists():
            recovery.warn_of_damage(self.summary_file, "The run has saved nothing to rebuild it from.")
        return upgrade("summary", summary, self.path)

    def _whole_summary(self) -> dict[str, Any] | None:
        summary = files.read_json(self.summary_file)
        config_limits.check_config(summary.get("config"), self.summary_file)
        summary = upgrade("summary", summary, self.path)
        return summary if recovery.is_whole_summary(summary) else None

    def repair(self) -> None:
        """Write the recovered config and summary in the place of damaged ones."""
        summary = self.summary()
        if "config" in summary and self._whole_config(summary["config"]) is None:
            self.write_config(summary["config"])
        if "seconds" in summary and self._whole_summary() is None:
            files.write_json(self.summary_file, summary)

    def evaluation(self, split: str) -> dict[str, Any]:
        """The latest results of a split that are not single numbers. Empty if there are none."""
        path = self.evaluations / f"{split}.json"
        results = upgrade("evaluation", files.read_json(path), self.path)
        if recovery.is_whole_evaluation(results):
            return results
        if path.exists():
            recovery.warn_of_damage(path, "Its results are left out until the run's next evaluation.")
        return {}

    def environment(self) -> dict[str, Any]:
        """Empty if it is absent or damaged."""
        environment = files.read_json(self.environment_file)
        if not environment and self.environment_file.exists():
            recovery.warn_of_damage(self.environment_file, "The record of where the run began is lost.")
        return environment


def siblings(base: Path) -> dict[int, Path]:
    """`base`, `base-2` and so on, by number."""
    found = {}
    for entry in base.parent.iterdir() if base.parent.is_dir() else ():
        number = entry.name.rpartition("-")[2]
        if entry == base:
            found[1] = entry
        elif number.isdecimal() and entry == with_ending(base, f"-{number}"):
            found[int(number)] = entry
    return found

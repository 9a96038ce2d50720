"""Where a run keeps things. Reading a folder needs no torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import yaml

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError, listing
from trainkit.runs.upgrade import FORMAT, upgrade

DONE = ("finished", "early_stopped")
_LITTER = re.compile(r"\.lock|\.DS_Store|\..*\.partial")
_LOCK_PATIENCE_SECONDS = 2  # a run that was just killed may take a moment to let go


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _side in _Loader, _Dumper:  # YAML 1.1 takes 1e-3 for text; Hydra takes it for a number
    _side.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d.]*[eE][-+]?\d+$"), "-+0123456789")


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
            path = base if number == 1 else base.with_name(f"{base.name}-{number}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            return RunFolder(path)

    @staticmethod
    def existing(path: str | Path) -> "RunFolder":
        folder = RunFolder(Path(path).expanduser().absolute())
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

    def is_run(self) -> bool:
        """A user's project may have a config.yaml too, but not these beside it."""
        return self.config_file.is_file() and (self.lock_file.exists() or self.summary_file.exists())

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
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            handle = files.try_lock(self.lock_file, _LOCK_PATIENCE_SECONDS)
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}. Choose another folder.") from None
        if handle is None:
            raise UsageError(f"{self.path} is in use by a live run. Stop that one first, or choose another run.dir.")
        return handle

    def config(self) -> dict[str, Any]:
        """As plain data: nothing in it is resolved or run."""
        try:
            config = yaml.load(self.config_file.read_bytes(), _Loader)
        except (OSError, yaml.YAMLError) as error:
            raise UsageError(f"Cannot read {self.config_file}: {' '.join(str(error).split())}") from None
        if not isinstance(config, dict):
            raise UsageError(f"{self.config_file} is not a trainkit config.")
        return self.upgraded(config)

    def upgraded(self, config: dict[str, Any]) -> dict[str, Any]:
        """This folder's config in today's form. The summary has the format number."""
        return upgrade("config", config, self.path, self.summary().get("format", FORMAT))

    def write_config(self, config: Mapping[str, Any]) -> None:
        files.write_text(self.config_file, to_yaml(config))

    def summary(self) -> dict[str, Any]:
        return upgrade("summary", files.read_json(self.summary_file), self.path)

    def evaluation(self, split: str) -> dict[str, Any]:
        """The latest results of a split that are not single numbers. Empty if there are none."""
        return upgrade("evaluation", files.read_json(self.evaluations / f"{split}.json"), self.path)


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def siblings(base: Path) -> dict[int, Path]:
    """`base`, `base-2` and so on, by number."""
    pattern = re.compile(re.escape(base.name) + r"(?:-(\d+))?")
    entries = base.parent.iterdir() if base.parent.is_dir() else ()
    return {int(match[1] or 1): entry for entry in entries if (match := pattern.fullmatch(entry.name))}

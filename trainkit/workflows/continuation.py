"""Decides whether a job starts a run or continues one, and which changes a run can take."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainkit.config.job import Job
from trainkit.foundations import files
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.sections import flatten
from trainkit.runs.folder import DONE, RunFolder, siblings

Keys = tuple[str, ...]
"""Each is a key, or a section with everything in it."""

_FIXED: Keys = ("model", "task._target_", "data._target_", "seed", "init_from", "run.name")
_FIXED += tuple(f"data.{name}" for name in ("batch_size", "drop_last", "shuffle", "balance", "repeats", "classes"))
_PLACE = ("run.dir", "run.root", "sweep")
_MACHINERY: Keys = (
    *_PLACE,
    "data.workers",
    "data.cache",
    "data.cache_dir",
    "data.cache_limit_gb",
    "checkpoint",
    "log",
)
_MACHINERY += ("hooks.console", "hooks.tensorboard", "hooks.profiler")
_MACHINERY += tuple(f"trainer.{name}" for name in ("processes", "threads", "device", "time_limit"))
_LENGTH = ("trainer.epochs", "trainer.steps")


class _Absent:
    def __repr__(self) -> str:
        return "(none)"


@dataclass(frozen=True)
class Plan:
    run_dir: Path | None
    changes: list[str] = field(default_factory=list)
    """For the user to read."""
    continues: bool = False
    has_ended: bool = False


def plan(job: Job) -> Plan:
    config = job.config
    run_dir = Path(config["run"]["dir"]) if config["run"].get("dir") else _requeued(config)
    if run_dir is None:
        return Plan(None)
    folder = RunFolder(run_dir)
    folder.refuse_if_foreign()
    if not folder.is_run():
        return Plan(run_dir)
    changed = {key: pair for key, pair in differences(folder.config(), config).items() if not _under(key, _PLACE)}
    described = {key: f"{key}: {before!r} → {after!r}" for key, (before, after) in changed.items()}
    if fixed := sorted((key for key in changed if _under(key, _FIXED)), key=lambda key: "_target_" not in key):
        raise UsageError(
            f"{run_dir} holds a run with other settings, which cannot change: "
            f"{listing((described[key] for key in fixed), most=3)}.\n"
            "Use another run.dir; init_from= can carry the weights over."
        )
    status = folder.summary().get("status")
    goes_on = _LENGTH + (("hooks.early_stop",) if status == "early_stopped" else ())
    has_ended = status in DONE and not any(_under(key, goes_on) for key in changed)
    if has_ended and (
        idle := [described[key] for key in changed if not _under(key, (*_MACHINERY, "trainer.micro_batch_size"))]
    ):
        raise UsageError(
            f"The run in {run_dir} has ended, so this would have no effect: {listing(idle, most=3)}.\n"
            "Extend it by raising trainer.epochs or trainer.steps too, or use another run.dir."
        )
    return Plan(run_dir, list(described.values()), continues=True, has_ended=has_ended)


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    old, new = flatten(before), flatten(after)
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return {key: (old.get(key, _Absent()), new.get(key, _Absent())) for key in keys}


def experiment_key(config: Mapping[str, Any], swept: Keys = ()) -> str:
    """The same for configs that differ only in where and on what they run, unless that is being swept."""
    counted = (
        (k, v) for k, v in flatten(config).items() if v is not None and (k in swept or not _under(k, _MACHINERY))
    )
    return files.to_json(sorted(counted))


def is_same_experiment(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return experiment_key(one) == experiment_key(other)


def default_dir(config: Mapping[str, Any]) -> Path:
    return Path(config["run"]["root"]) / config["run"]["name"]


def _requeued(config: Mapping[str, Any]) -> Path | None:
    """The folder that an earlier start of this SLURM job made for this config."""
    job_id, was_restarted = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    for _, path in sorted(siblings(default_dir(config)).items(), reverse=True) if job_id else ():
        folder = RunFolder(path)
        is_ours = folder.is_run() and files.read_json(folder.environment_file).get("slurm_job") == job_id
        if (
            is_ours
            and is_same_experiment(folder.config(), config)
            and (was_restarted or folder.summary().get("status") not in DONE)
        ):
            return path
    return None


def _under(key: str, prefixes: Keys) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)

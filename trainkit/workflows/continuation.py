"""Decides whether a job starts a run or continues one, and which changes a run can take."""

import copy
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainkit.config.job import Job
from trainkit.foundations import files, slurm, terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.keys import Role, role_of
from trainkit.foundations.sections import flatten
from trainkit.runs.folder import DONE, RunFolder, siblings


class _Absent:
    def __repr__(self) -> str:
        return "(none)"


@dataclass(frozen=True)
class Plan:
    job: Job
    run_dir: Path | None = None
    changes: list[str] = field(default_factory=list)
    """For the user to read."""
    continues: bool = False
    has_ended: bool = False


def plan(job: Job) -> Plan:
    named = job.config["run"].get("dir")
    run_dir = Path(named) if named else _requeued(job.config)
    if run_dir is None:
        return Plan(job)
    folder = RunFolder(run_dir)
    folder.refuse_if_foreign()
    if not folder.is_run():
        return Plan(job, run_dir)
    stored = folder.config()
    job = replace(job, config=with_length_of(stored, job.config))
    changes = {
        key: f"{key}: {before!r} → {after!r}"
        for key, (before, after) in differences(stored, job.config).items()
        if Role.PLACE not in role_of(key)
    }
    _refuse_fixed(changes, run_dir)
    has_ended = _stays_ended(folder.summary().get("status"), changes)
    if has_ended:
        _refuse_idle(changes, run_dir)
        with suppress(OSError):  # no trainer will write these again; the folder may be read-only
            folder.repair()
    return Plan(job, run_dir, list(changes.values()), continues=True, has_ended=has_ended)


def with_length_of(stored: Mapping[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """A time budget is measured once. The same command then continues the run with the steps that were chosen."""
    budget = config["trainer"].get("time_budget")
    if not budget or budget != stored["run"].get("fitted_to"):
        return config
    config = copy.deepcopy(config)
    config["run"]["fitted_to"] = budget
    config["trainer"] |= {name: stored["trainer"][name] for name in ("time_budget", "epochs", "steps")}
    for key, schedule in schedules_in(config).items():
        earlier = schedules_in(stored).get(key, {})
        schedule |= {"warmup": earlier["warmup"]} if schedule.get("warmup") and "warmup" in earlier else {}
        if earlier.get("planned_steps") and not schedule.get("planned_steps"):
            schedule["planned_steps"] = earlier["planned_steps"]
    return config


def schedules_in(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By their keys."""
    others = config.get("schedules") or {}
    return {"schedule": config["schedule"], **{f"schedules.{name}": one for name, one in others.items()}}


def _refuse_fixed(changes: Mapping[str, str], run_dir: Path) -> None:
    fixed = [key for key in changes if Role.FIXED in role_of(key)]
    fixed.sort(key=lambda key: "_target_" not in key)  # another component explains all of its keys
    if fixed:
        raise UsageError(
            f"{run_dir} holds a run with other settings, which cannot change: "
            f"{listing((changes[key] for key in fixed), most=3)}.\n"
            f"To continue it with its own settings, use `{terminal.command()} resume {shlex.quote(str(run_dir))}`. "
            "For a new run, use another run.dir; init_from= can carry the weights over."
        )


def _stays_ended(status: str | None, changed: Collection[str]) -> bool:
    if status == "early_stopped" and any(key.startswith("hooks.early_stop.") for key in changed):
        return False
    return status in DONE and not any(Role.LENGTH in role_of(key) for key in changed)


def _refuse_idle(changes: Mapping[str, str], run_dir: Path) -> None:
    # A smaller machine needs another micro-batch size, though that is not mere machinery: BatchNorm sees it.
    idle = [key for key in changes if Role.MACHINERY not in role_of(key) and not key.startswith("trainer.micro_batch_")]
    if idle:
        raise UsageError(
            f"The run in {run_dir} has ended, so this would have no effect: "
            f"{listing((changes[key] for key in idle), most=3)}.\n"
            "Extend it by raising trainer.epochs or trainer.steps too, or use another run.dir."
        )


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    old, new = flatten(before), flatten(after)
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return {key: (old.get(key, _Absent()), new.get(key, _Absent())) for key in keys}


def experiment_key(config: Mapping[str, Any], swept: Collection[str] = (), but: Collection[str] = ()) -> str:
    """The same for configs that differ only in where and on what they run, unless that is being swept."""
    counted = [
        (key, value)
        for key, value in flatten(config).items()
        if value is not None and key not in but and (key in swept or Role.MACHINERY not in role_of(key))
    ]
    return files.to_json(sorted(counted))


def is_same_experiment(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return experiment_key(one) == experiment_key(other)


def default_dir(config: Mapping[str, Any]) -> Path:
    return Path(config["run"]["root"]) / config["run"]["name"]


def _requeued(config: dict[str, Any]) -> Path | None:
    """The folder that an earlier start of this SLURM job made for this config."""
    for _, path in sorted(siblings(default_dir(config)).items(), reverse=True) if slurm.job_id() else ():
        folder = RunFolder(path)
        if was_made_by_this_job(folder, config) and (
            slurm.restart_count() or folder.summary().get("status") not in DONE
        ):
            return path
    return None


def was_made_by_this_job(folder: RunFolder, config: dict[str, Any]) -> bool:
    """Whether this SLURM job started the run, with this config."""
    if not folder.is_run() or files.read_json(folder.environment_file).get("slurm_job") != slurm.job_id():
        return False
    return is_same_experiment(stored := folder.config(), with_length_of(stored, config))

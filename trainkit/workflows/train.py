"""One run from a job: plan, assemble, fit, report."""

import functools
import gc
import os
import shlex
import time
from collections.abc import Callable
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainkit.assembly.plain_keys import checked_settings
from trainkit.assembly.trust import without_destinations
from trainkit.config.job import Job
from trainkit.foundations import process, registry, terminal
from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.errors import TIME_LIMIT_STATUS, Interrupted, UsageError
from trainkit.foundations.lazy import import_torch_compiler, importing_quickly
from trainkit.runs.folder import RunFolder
from trainkit.workflows import code_of_job, continuation, launch, own_runs, ranks
from trainkit.workflows.catch_up import catch_up
from trainkit.workflows.report.run_page import write_report

if TYPE_CHECKING:
    from trainkit.assembly.blueprint import BeforeModel
    from trainkit.engine.trainer import Trainer
    from trainkit.foundations.group import Group
    from trainkit.workflows.mirroring.run import Mirroring


def train(job: Job, pause_at: Fraction | None = None) -> Path:
    """Train or continue the run, and return its folder. With `pause_at`, only to that share of its steps."""
    checked_settings(job.config)
    if job.config.get("sweep", {}).get("halving"):
        raise UsageError(
            "sweep.halving compares the trials of a sweep, and this is a single run. "
            "Sweep some values with `train -m`, or set sweep.halving=null."
        )
    processes = job.config["trainer"].get("processes", 1)
    group = None
    if process.is_launched():
        if processes not in (1, process.world_size()):
            raise UsageError(
                f"trainer.processes is {processes}, but {process.launcher_name()} started {process.world_size()}. "
                "Drop one."
            )
        group = ranks.join(job.config)
    mirror = _mirror_for(job, group)
    job = mirror.job if mirror else job
    plan = group.on_main(lambda: continuation.plan(job)) if group else continuation.plan(job)
    if processes > 1 and not process.is_launched() and not plan.has_ended:
        return launch.on_ranks(processes, functools.partial(train, job, pause_at))
    with mirror.copying() if mirror else nullcontext():
        if plan.has_ended and plan.run_dir:
            ended = RunFolder(plan.run_dir)
            _leave_as_it_is(ended)
            catch_up(ended, plan.job.config)
            return ended.path
        return _fit(plan, pause_at, mirror)


def _mirror_for(job: Job, group: "Group | None") -> "Mirroring | None":
    if not job.config["run"].get("mirror"):
        return None
    with importing_quickly():
        from trainkit.foundations.group import Group
        from trainkit.workflows.mirroring.run import Mirroring

    return Mirroring(job, group or Group())


def _fit(plan: continuation.Plan, pause_at: Fraction | None, mirror: "Mirroring | None") -> Path:
    with terminal.collecting_warnings(), code_of_job.in_use(plan.job):
        trainer = _assemble_within_budget(plan) if plan.job.config["trainer"].get("time_budget") else assemble(plan)
        trainer.stopping.pause_at = pause_at
        if plan.job.is_own and trainer.rank == 0:
            own_runs.vouch_for_run(trainer, plan.job.config, plan.run_dir)
        if mirror:
            mirror.follow(trainer)
        if plan.job.config["data"].get("folds") and trainer.data.val is not None:
            from trainkit.workflows.folds import keep_predictions

            trainer.on("before_finish", keep_predictions)
        if plan.changes:
            changes = "\n".join(f"Changed {change}" for change in plan.changes)
            trainer.on("before_train", lambda _: terminal.say(changes, "yellow"))
        try:
            trainer.fit()
        except Interrupted as stop:
            if trainer.session.claim.has_begun:
                _say_how_to_resume(trainer, stop)
            raise
    if not trainer.progress.finished:
        terminal.say(f"Paused after step {trainer.step} of {trainer.total_steps}, and saved.")
    elif trainer.rank == 0:
        report = _try_to_report(RunFolder(trainer.run_dir))
        _suggest_next_steps(trainer, report)
    return trainer.run_dir


def _assemble_within_budget(plan: continuation.Plan) -> "Trainer":
    """The timed steps are taken by a trainer of their own, so that they leave no trace in the run."""
    start, config = time.perf_counter(), plan.job.config
    trial = assemble(plan)
    from trainkit.workflows import time_budget

    group, pace = trial.group, time_budget.measured(trial, config["trainer"]["time_budget"])
    del trial
    gc.collect()  # a device may have room for only one model
    chosen: list[str] = []

    def fix_length() -> None:
        chosen.extend(time_budget.fix_length(config, pace, max(group.gather(time.perf_counter() - start))))

    with terminal.muted():
        trainer = assemble(plan, None, fix_length)
    terminal.say(f"At {pace.step:.3g} s a step, the time budget allows {' '.join(chosen)}.")
    return trainer


def assemble(
    plan: continuation.Plan, before_model: "BeforeModel | None" = None, fix_length: Callable[[], None] | None = None
) -> "Trainer":
    with importing_quickly():
        import_torch_compiler()
        from trainkit.assembly.blueprint import Blueprint
        from trainkit.data.info import DataInfo
        from trainkit.engine.origin import Origin
        from trainkit.foundations import group
        from trainkit.foundations.ddp_warning import hide_unused_parameters_warning
        from trainkit.runs.checkpoints import CheckpointFiles

    if process.world_size() > 1:
        hide_unused_parameters_warning()
    job = plan.job
    checked_settings(job.config)
    sources = code_of_job.sources_named_by(job.config)
    origin = Origin(job.config, job.records, continuation.default_dir(job.config), job.accepted, sources=sources)

    def from_checkpoint(key: str) -> Any:
        assert plan.run_dir is not None
        checkpoints = CheckpointFiles(RunFolder(plan.run_dir), keep=None, read=origin.read)
        # Only rank 0 reads every shard to verify it.
        return group.join().on_main(lambda: (checkpoints.any_whole() or {}).get(key))

    stored = None
    if plan.continues and plan.run_dir:
        origin.read.maps_files = job.config["trainer"].get("parallel") == "fsdp" and process.world_size() > 1
        stored = from_checkpoint("data")
    info = DataInfo.from_dict(stored) if stored else None
    with sources.including_what_loads():
        return Blueprint(job.config).trainer(
            origin, plan.run_dir, info, lambda: from_checkpoint("model"), before_model, fix_length
        )


def _try_to_report(folder: RunFolder) -> Path | None:
    try:
        return write_report(folder)
    except Exception as error:  # the weights are saved, and a page is not worth failing a run for
        terminal.warn(f"The report could not be written: {error}")
        return None


def _leave_as_it_is(folder: RunFolder) -> None:
    summary = folder.summary()
    how = "finished" if summary["status"] == "finished" else "stopped early"
    terminal.say(
        f"The run in {terminal.short_path(folder.path)} has already {how}, at step {summary['step']}; nothing to train."
    )
    place = shlex.quote(terminal.short_path(folder.path))
    trust = own_runs.trust_flag(folder.config(), folder.path)
    terminal.say(f"To extend it: {terminal.command()} resume {place}{trust} trainer.epochs=N")
    if process.rank() == 0 and not (folder.path / "report.html").exists() and os.access(folder.path, os.W_OK):
        _try_to_report(folder)


def _command(trainer: "Trainer", name: str, sections: list[str] | None = None) -> str:
    stored = trainer.session.origin.config
    config = stored if name == "resume" else without_destinations(stored)
    trust = own_runs.trust_flag(stored, trainer.run_dir) and own_runs.trust_flag(config, trainer.run_dir, sections)
    return f"{terminal.command()} {name} {shlex.quote(terminal.short_path(trainer.run_dir))}{trust}"


def _say_how_to_resume(trainer: "Trainer", stop: Interrupted) -> None:
    cause = "at the time limit" if stop.exit_status == TIME_LIMIT_STATUS else "by a signal"
    command = _command(trainer, "resume")
    count = trainer.world_size
    if process.is_srun_rank():
        command = f"srun --ntasks={count} {command}"
    elif count != int(os.environ.get("LOCAL_WORLD_SIZE", count)):
        command = command.replace(terminal.command(), "torchrun OPTIONS -m trainkit", 1)
    elif count != trainer.config["trainer"].get("processes", 1):
        command += f" trainer.processes={count}"
    with process.handling_signals(lambda _: None), terminal.logging_to(RunFolder(trainer.run_dir).log_file):
        terminal.say(
            f"Stopped {cause} after step {trainer.step} of {trainer.total_steps}, and saved. To continue:",
            "bold yellow",
        )
        terminal.say(f"  {command}")
        trainer.group.gather(None)  # the launcher ends every rank once one has left


def _suggest_next_steps(trainer: "Trainer", report: Path | None) -> None:
    from trainkit.data.inputs.base import Input
    from trainkit.data.inputs.tensors import Tensors
    from trainkit.outputs.implied import implied_output

    if "console" not in trainer.hooks:
        return
    commands = [_command(trainer, "eval")] if trainer.data.val is not None else []
    interface = trainer.session.interface
    info = trainer.data.info
    output = interface.output or implied_output(info)
    is_users = interface.output and registry.target_of("output", type(output)) not in BUILT_IN["output"]
    built = ["model", "task"] if is_users else ["model"]
    destination = f" --output {output.usage}" if output.usage else ""
    if isinstance(interface.input, Tensors) and commands:
        commands.append(f"{_command(trainer, 'predict')} --split val{destination}")
    else:
        commands.append(f"{_command(trainer, 'predict', built)} {interface.input.usage}{destination}")
    commands += [_command(trainer, "chat", built)] if info.text and info.text.is_chat else []
    preprocessing = " --with-preprocessing" * (type(interface.input).preprocess is not Input.preprocess)
    exported = "hf --output model/" if info.base_model and info.text else f"onnx{preprocessing} --output model.onnx"
    commands.append(f"{_command(trainer, 'export', built)} --format {exported}")
    commands.append(_command(trainer, "serve", built))
    commands += [terminal.tensorboard_command(trainer.run_dir)] if "tensorboard" in trainer.hooks else []
    terminal.say(f"\nOpen {terminal.short_path(report)}, or try:" if report else "\nTry:", "bold")
    for command in commands:
        terminal.say(f"  {command}")

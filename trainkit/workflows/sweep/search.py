"""`search=optuna`: each trial's settings are chosen from the scores of those before it."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from trainkit.config.application import Application
from trainkit.config.job import Job
from trainkit.config.multirun import Multirun
from trainkit.config.overrides import literal, normalise, quoted
from trainkit.foundations import files, output_files, terminal, workdir
from trainkit.foundations.arguments import PositiveInt, check_value
from trainkit.foundations.errors import UsageError
from trainkit.runs import provenance
from trainkit.runs.folder import DONE, RunFolder, to_yaml
from trainkit.runs.own_code.copies import Copy
from trainkit.runs.ranking import Ranking
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import code_of_job, own_runs
from trainkit.workflows.sweep import enrolment, plugins, trials
from trainkit.workflows.sweep.study import Point, Study, Tried


class Search:
    def __init__(self, multirun: Multirun, accepted: tuple[str, ...] = (), home: Path | None = None) -> None:
        """`home` is where a stored search began."""
        self._multirun, self._accepted, self._home = multirun, accepted, home
        self._settings = multirun.sweeper_settings()
        check_value(self._settings["n_trials"], PositiveInt, "hydra.sweeper.n_trials")
        self._space = multirun.space()
        if not self._space:
            raise UsageError("There is nothing to search. Give a range, as in 'optimizer.lr=interval(0.001,0.1)'.")
        self._is_own = True
        self._stored_code = code_of_job.StoredCode()
        self._running: set[str] = set()
        self._values: dict[str, float | None] = {}

    @staticmethod
    def stored_in(folder: SweepFolder, overrides: Sequence[str], mirror: str | None, trust: bool) -> "Search":
        """New trials are composed from its command again, and import an earlier trial's code. Both may run anything."""
        command = files.read_json(folder.search_file).get("command")
        is_own = provenance.is_own(command) and all(
            own_runs.is_own_code(Copy.latest(trial)) for trial in folder.path.glob("[0-9]*")
        )
        if not (trust or is_own):
            raise UsageError(
                f"{folder.path} is a search, whose next trials come from its stored command and code. "
                "If you trust its source, add --trust."
            )
        if not isinstance(command, dict):
            raise UsageError(f"{folder.search_file} is damaged. Repeat the search's train command, with its run.dir.")
        places = [f"run.mirror={quoted(literal(mirror)) if mirror else 'null'}"]
        app, home = Application(command["config_dir"], command["config_name"]), Path(command["workdir"])
        with workdir.entered(home):
            search = Search(Multirun(app, [*command["overrides"], *normalise(overrides, True), *places]), home=home)
        search._is_own = is_own
        return search

    def _record_command(self, folder: SweepFolder) -> None:
        app = self._multirun.app
        command = {
            "config_dir": app.config_dir,
            "config_name": app.config_name,
            "overrides": [one for one in self._multirun.overrides if not one.startswith(("run.dir=", "run.mirror="))],
            "workdir": self._home or Path.cwd(),
        }
        if self._is_own:
            provenance.vouch_for(command)
        files.write_json(folder.search_file, {"command": command, "points": self._points(folder)})

    def run(self, folder: SweepFolder, mode: str | None = None, finishes_earlier_trials: bool = False) -> int:
        """Until the folder has `n_trials`. `mode` is the monitor's. Returns the sweep's exit status."""
        self._record_command(folder)
        with workdir.entered(self._home):
            (sample,) = self._multirun.grid()
            mode = mode or (Ranking([folder.path]).monitor.mode if self._history(folder) else None)
            mode = mode or trials.declared_mode(sample.config)
        direction = self._settings["direction"] or f"{mode}imize"
        check_value(direction, Literal["minimize", "maximize"], "hydra.sweeper.direction")
        study = Study(self._space, self._settings, direction)
        points = self._points(folder)
        # A stored point becomes overrides, so it must be one that this command could have chosen.
        repeatable = [(name, point) for name, point in points if finishes_earlier_trials and study.holds(point)]
        unfinished = [point for name, point in repeatable if not enrolment.is_done(folder, name)]
        alike = [sample] * (len(unfinished) + max(self._settings["n_trials"] - len(points), 0))
        at_once = trials.parallelism(alike) if alike and self._multirun.runs_here else 1
        upcoming = self._trials(folder, study, unfinished, set(sample.overrides), at_once)
        status = 0
        if alike and self._multirun.runs_here:
            status = trials.run(folder, upcoming, alike, ended=self._running.discard)
        elif alike:
            status = self._through_a_launcher(folder, upcoming, sample, mode)
        if not folder.is_sweep():
            return status
        history = self._history(folder)
        study.share(history)
        _write_best(folder, history, direction)
        return status

    def _trials(
        self, folder: SweepFolder, study: Study, unfinished: list[Point], constant: set[str], at_once: int
    ) -> Iterator[tuple[str, Job]]:
        """Each new one is chosen only when it is asked for."""
        while folder.is_sweep() and (unfinished or len(self._points(folder)) < self._settings["n_trials"]):
            study.share(history := self._history(folder))
            is_repeated = bool(unfinished)
            if (point := unfinished.pop(0) if is_repeated else study.ask(history)) is None:
                terminal.say(f"All {len(history)} points of the space have been tried.")
                return
            with workdir.entered(self._home):
                job = dataclasses.replace(self._multirun.job_at(point), accepted=self._accepted, is_own=self._is_own)
            (name,) = enrolment.named(folder, [job], constant)
            is_known = name in folder.names()  # two points may mean the same config
            if not is_repeated:  # before its trial, so that none is ever without a point
                points = [*self._points(folder), (name, point)]
                files.write_json(folder.search_file, files.read_json(folder.search_file) | {"points": points})
            if is_repeated or not is_known:
                job = enrolment.enrol(folder, name, trials.with_share_of_cores(job, at_once), self._multirun.app.flags)
                self._running.add(name)
                yield name, self._stored_code.given_to(job, folder.path / name) if self._home else job

    def _through_a_launcher(
        self, folder: SweepFolder, upcoming: Iterator[tuple[str, Job]], sample: Job, mode: str
    ) -> int:
        """A launcher waits for all the jobs that it was given, so they go in batches."""
        at_once = 1 if (wanted := sample.config["sweep"]["jobs"]) == "auto" else wanted
        trial = plugins.PluginTrial(folder, set(sample.overrides), self._multirun.app.flags, mode, is_remote=True)
        status = 0
        while status <= 1 and (batch := [job for _, job in itertools.islice(upcoming, at_once)]):
            status = plugins.launch(self._multirun, trial, batch) or status
            self._running.clear()
        return status

    def _points(self, folder: SweepFolder) -> list[tuple[str, Point]]:
        """With the name of their trial. A kill may have come between a point and its trial."""
        recorded = folder.names()
        return [
            (name, point) for name, point in files.read_json(folder.search_file).get("points", ()) if name in recorded
        ]

    def _history(self, folder: SweepFolder) -> list[Tried]:
        for name, _ in (points := self._points(folder)):
            if name not in self._values and RunFolder(folder.path / name).summary().get("status") in DONE:
                self._values[name] = Ranking([folder.path / name]).runs[0].value
        return [Tried(point, self._values.get(name), name in self._running) for name, point in points]


def _write_best(folder: SweepFolder, history: Sequence[Tried], direction: str) -> None:
    if scored := [one for one in history if one.value is not None and math.isfinite(one.value)]:
        best = (max if direction == "maximize" else min)(scored, key=lambda one: one.value or 0)
        results: dict[str, Any] = {"name": "optuna", "best_params": best.point, "best_value": best.value}
        output_files.write_text(
            output_files.default_output(folder.path / "optimization_results.yaml"), to_yaml(results)
        )

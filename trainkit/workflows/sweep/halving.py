"""Successive halving: which trials run how far, and which are dropped.

No decision is stored. Each follows from the scores, and those from the trials' configs, so a sweep that is started
again comes to the same ones, whatever order its trials ran in.
"""

import copy
import dataclasses
import math
import statistics
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import Any

from trainkit.config.job import Job
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.monitor import Monitor
from trainkit.runs.pause import DROPPED, PAUSED, pause_step
from trainkit.runs.ranking import value_of
from trainkit.runs.repeats import keys_of_repeats
from trainkit.runs.scorebook import Scorebook, Scores
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import continuation

Setting = list[str]
"""The trials that differ only in seed and fold."""


@dataclass(frozen=True)
class Stretch:
    trials: Mapping[str, Job]
    pause_at: Fraction | None = None
    """The share of their steps at which they pause. None for the end."""


def stretches(folder: SweepFolder, pending: Mapping[str, Job]) -> Iterator[Stretch]:
    """The caller runs each before it asks for the next. Without `sweep.halving` there is just one."""
    factor = factor_of(pending.values())
    # A trial is an ordinary run, which can be continued or repeated by itself.
    jobs = {
        name: dataclasses.replace(job, config=with_factor(job.config, None)) if factor else job
        for name, job in pending.items()
    }
    if factor:
        yield from _Contest(folder, jobs, factor).stretches()
    elif jobs:
        yield Stretch(jobs)


def factor_in(config: Mapping[str, Any]) -> int | None:
    section = config.get("sweep")
    return section.get("halving") if isinstance(section, Mapping) else None


def factor_of(jobs: Iterable[Job]) -> int | None:
    return next(filter(None, (factor_in(job.config) for job in jobs)), None)


def with_factor(config: Mapping[str, Any], factor: int | None) -> dict[str, Any]:
    changed = copy.deepcopy(dict(config))
    if isinstance(changed.get("sweep"), dict):
        changed["sweep"]["halving"] = factor
    return changed


def refuse_other_factor(folder: SweepFolder, jobs: Iterable[Job]) -> None:
    factor = factor_of(jobs)
    if factor and (book := Scorebook.read(folder)) and book.factor != factor:
        raise UsageError(
            f"This sweep's trials were scored at the pauses of sweep.halving={book.factor}. "
            "Keep that, finish them all with sweep.halving=null, or use another run.dir."
        )


def require_one_monitor(monitors: Iterable[Monitor]) -> None:
    names = sorted({f"{monitor.metric} ({monitor.mode})" for monitor in monitors})
    if len(names) > 1:
        raise UsageError(
            f"sweep.halving compares trials by one metric, and these follow {listing(names)}. "
            "Give them all the same monitor.metric and monitor.mode, or set sweep.halving=null."
        )


class _Standing(Enum):
    """Of a trial at a pause."""

    BEHIND = auto()
    SCORED = auto()
    FAILED = auto()
    EXEMPT = auto()
    """It cannot be scored there: it ran past without halving, or does not log the monitored metric yet."""


class _Contest:
    def __init__(self, folder: SweepFolder, jobs: Mapping[str, Job], factor: int) -> None:
        self._folder = folder
        self._runnable = dict(jobs)
        self._failed: set[str] = set()
        """During this command. An earlier failure gets another try."""
        self._settings = _settings_in(folder)
        pauses = _count_pauses(len(self._settings), factor)
        self._book = Scorebook.read(folder) or Scorebook(factor, [{} for _ in range(pauses)])
        for name in _trials_of(self._settings):
            if not self._summary(name):  # its folder was deleted
                self._book.forget(name)

    def stretches(self) -> Iterator[Stretch]:
        entrants = self._settings
        while entrants:
            finalists = yield from self._rounds(entrants)
            if not finalists or not all(map(self._has_failed, finalists)):
                return
            # The leaders diverged after the others were dropped. Rather than end with nothing, go on without them.
            entrants = [setting for setting in entrants if not self._has_failed(setting)]

    def _rounds(self, settings: list[Setting]) -> Generator[Stretch, None, list[Setting]]:
        """Returns the settings that were left last, or none if a trial was stopped before its pause."""
        for number, (share, scores) in enumerate(self._book.pauses(), start=1):
            self._book.write(self._folder)  # so that the pauses stay where they are if settings are added
            behind = [name for name in _trials_of(settings) if self._standing(name, share, scores) is _Standing.BEHIND]
            yield from self._run(behind, share, f"{self._round(number, settings)}, to {share} of their steps.")
            standings = {name: self._standing(name, share, scores) for name in _trials_of(settings)}
            self._book.write(self._folder)
            if any(standings[name] is _Standing.BEHIND for name in behind if name in self._runnable):
                return []
            if all(map(self._has_failed, settings)):
                return settings
            settings = self._cut(settings, standings, scores, share)
        last = self._round(len(self._book.scores) + 1, settings)
        yield from self._run(_trials_of(settings), None, f"{last}, to the end.")
        return settings

    def _round(self, number: int, settings: list[Setting]) -> str:
        return f"Round {number} of {len(self._book.scores) + 1}: {len(settings)} setting(s)"

    def _run(self, names: list[str], pause_at: Fraction | None, heading: str) -> Iterator[Stretch]:
        """Trials that this command does not name are in the contest too, but are left waiting."""
        for name in names:
            if self._summary(name).get("status") == DROPPED:
                self._folder.set_status(name, PAUSED, None)
        jobs = {name: self._runnable[name] for name in names if name in self._runnable}
        if not jobs:
            return
        terminal.say(f"\n{heading}", "bold")
        yield Stretch(jobs, pause_at)
        for name in jobs:
            status = self._summary(name).get("status")
            if status == "failed":
                self._failed.add(name)
            if status in (*DONE, "failed"):
                del self._runnable[name]

    def _standing(self, name: str, share: Fraction, scores: Scores) -> _Standing:
        """Enters the trial's score, if it has just reached this pause."""
        if name in scores:
            return _Standing.SCORED
        summary = self._summary(name)
        step = summary.get("step", 0)
        goal = pause_step(summary.get("total_steps", 0), share)
        if step > goal:
            return _Standing.EXEMPT
        if name in self._failed:
            return _Standing.FAILED
        pause = summary.get("pause", {})
        if summary.get("status") not in DONE and pause.get("share") != float(share):
            return _Standing.BEHIND
        if summary.get("monitor", {}).get("metric") not in pause.get("metrics", summary.get("metrics", ())):
            return _Standing.EXEMPT
        monitor = Monitor(**summary["monitor"])
        self._book.monitor = self._book.monitor or summary["monitor"]
        require_one_monitor([monitor, Monitor(**self._book.monitor)])
        scores[name] = value_of(summary, monitor)
        return _Standing.SCORED

    def _cut(
        self, settings: list[Setting], standings: Mapping[str, _Standing], scores: Scores, share: Fraction
    ) -> list[Setting]:
        """Drop the losers, and return the others. A setting with nothing to judge it by goes on, and takes no place."""
        judged = {}
        for position, setting in enumerate(settings):
            counted = [name for name in setting if standings[name] in (_Standing.SCORED, _Standing.FAILED)]
            if counted:
                judged[position] = self._merit([scores.get(name) for name in counted])
        places = math.ceil(len(judged) / self._book.factor)
        ranked = sorted(judged, key=judged.__getitem__, reverse=True)  # of equals, the earlier stays ahead
        newly_dropped = []
        for place, position in enumerate(ranked[places:], start=places + 1):
            reason = f"Its setting came {place} of {len(ranked)} after {share} of the steps; the best {places} went on."
            newly_dropped += [name for name in settings[position] if self._drop(name, reason)]
        if newly_dropped:
            terminal.say(f"Dropped {len(newly_dropped)} trial(s): {listing(sorted(newly_dropped), most=3)}")
        losers = set(ranked[places:])
        return [setting for position, setting in enumerate(settings) if position not in losers]

    def _merit(self, values: list[float | None]) -> tuple[float, float]:
        """Higher is better. A seed that failed or gave NaN counts first, as the mean of the others would hide it."""
        finite = [value for value in values if value is not None]
        mean = statistics.fmean(finite) if finite else 0.0
        return len(finite) / len(values), -mean if self._book.monitor.get("mode") == "min" else mean

    def _drop(self, name: str, reason: str) -> bool:
        """Returns whether that is news."""
        summary = self._summary(name)
        if not summary or summary["status"] in DONE or name in self._failed:
            return False
        if (summary["status"], summary.get("reason")) != (DROPPED, reason):
            self._folder.set_status(name, DROPPED, reason)
        return summary["status"] != DROPPED

    def _has_failed(self, setting: Setting) -> bool:
        return self._failed.issuperset(setting)

    def _summary(self, name: str) -> dict[str, Any]:
        return RunFolder(self._folder.path / name).summary()


def _settings_in(folder: SweepFolder) -> list[Setting]:
    settings: dict[str, Setting] = {}
    for name, trial in folder.trials().items():
        repeats = keys_of_repeats(trial["records"], folder.path / name)
        key = continuation.experiment_key(trial["config"], but={*repeats, "run.name"})
        settings.setdefault(key, []).append(name)
    return list(settings.values())


def _trials_of(settings: Iterable[Setting]) -> list[str]:
    return sorted(name for setting in settings for name in setting)


def _count_pauses(settings: int, factor: int) -> int:
    """As often as `factor` goes into the settings: 3 for 27 of them. Two settings are enough for one."""
    pauses = 0
    while settings >= factor ** (pauses + 1):
        pauses += 1
    return max(pauses, int(settings > 1))

"""Runs side by side, best first."""

import os
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.keys import Role, role_of
from trainkit.foundations.sections import flatten
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.monitor import Monitor
from trainkit.runs.pause import DROPPED, PAUSED
from trainkit.runs.repeats import DRAWS, keys_of_repeats
from trainkit.runs.sweep_folder import SweepFolder

_CHOOSE_SAMPLES = ("", ".root", ".labels", ".val_fraction", ".split_by", ".split_seed", ".folds", ".fold")
Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True)
class Run:
    path: Path
    name: str
    summary: Mapping[str, Any]
    settings: Mapping[str, Any]
    value: float | None
    """See `value_of`."""

    @property
    def status(self) -> str:
        return self.summary.get("status", "not_started")

    @property
    def step(self) -> int:
        return self.summary.get("step", 0)

    @property
    def is_cut_short(self) -> bool:
        """By halving. Its value is from part of the way, and compares only with those from the same pause."""
        return self.status in (PAUSED, DROPPED)

    @property
    def shown_status(self) -> str:
        return f"{self.status} at {self.step}/{self.summary.get('total_steps')}" if self.is_cut_short else self.status

    @property
    def seconds(self) -> float:
        return self.summary.get("seconds", {}).get("total", 0.0)


@dataclass(frozen=True)
class Setting:
    """Runs that differ only in a random draw, such as the seed or the fold."""

    shown: tuple[str, ...]
    """Its value of each key that differs between settings."""
    runs: list[Run]
    cohort: int
    """Only settings with the same number were scored on the same samples, and can be ranked."""

    @property
    def values(self) -> list[float]:
        return [run.value for run in self.runs if run.value is not None and run.status in DONE]

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    @property
    def spread(self) -> str:
        return f"{terminal.number(self.mean)} ± {terminal.number(self.deviation)}"


class Ranking:
    def __init__(self, folders: Iterable[Path], metric: str | None = None, mode: str | None = None) -> None:
        summaries = {path: summary for folder in folders for path, summary in _runs_under(folder)}
        if not summaries:
            raise UsageError("There are no runs in these folders.")
        self.monitor = _monitor(summaries.values(), metric, mode)
        common = os.path.commonpath([path.parent for path in summaries])
        runs = [
            Run(
                path, str(path)[len(common) :].lstrip("/"), summary, _settings(summary), value_of(summary, self.monitor)
            )
            for path, summary in summaries.items()
        ]
        self.keys = _differing([run.settings for run in runs])
        self.repeats = _repeats_among(runs, self.keys)
        self.setting_keys = [key for key in self.keys if key not in self.repeats]
        self.settings = sorted(self._settings_of(runs), key=self._rank)
        """Best first within each cohort."""
        places = {run.path: place for place, setting in enumerate(self.settings) for run in setting.runs}
        self.runs = sorted(runs, key=lambda run: (self.settings[places[run.path]].cohort, _tier(run), places[run.path]))
        self._places = places

    @property
    def is_ranked(self) -> bool:
        return not any(setting.cohort for setting in self.settings)

    def setting_of(self, run: Run) -> Setting:
        return self.settings[self._places[run.path]]

    def table(self) -> Table:
        rows = [
            [
                run.name,
                *self._shown(run, self.keys),
                *self._cohort(self.setting_of(run)).values(),
                terminal.number(run.value),
                run.shown_status,
                terminal.duration(run.seconds),
            ]
            for run in self.runs
        ]
        return ["run", *self.keys, *self._cohort(self.settings[0]), self.monitor.metric, "status", "time"], rows

    def means(self) -> Table:
        """Mean ± sample deviation of each setting. No rows if none is repeated."""
        rows = [
            [*setting.shown, *self._cohort(setting).values(), setting.spread, str(len(setting.values))]
            for setting in self.settings
            if setting.values and self.repeats
        ]
        return [*self.setting_keys, *self._cohort(self.settings[0]), self.monitor.metric, "runs"], rows

    def records(self) -> Iterator[dict[str, Any]]:
        """A flat row for each run."""
        shows_steps = any(run.is_cut_short for run in self.runs)
        for run in self.runs:
            setting = self.setting_of(run)
            row = {"dir": str(run.path), **{key: run.settings.get(key) for key in self.keys}, **self._cohort(setting)}
            row |= {self.monitor.metric: run.value, "status": run.status, "seconds": round(run.seconds, 2)}
            if self.repeats:
                row |= {"mean": setting.mean, "deviation": setting.deviation, "runs": len(setting.values)}
            yield row | {"step": run.step} if shows_steps else row

    def _settings_of(self, runs: list[Run]) -> list[Setting]:
        """One seed's runs on other samples, as after the files have changed, are settings of their own."""
        samples = _samples_of(runs, self.monitor.metric.partition("/")[0].partition("_")[0])
        members: dict[tuple[Any, ...], list[Run]] = {}
        draws_samples = any(key.startswith("data.") for key in self.repeats)
        for run in runs:
            of_data = run.summary.get("digests", {}).get("all") if draws_samples else samples.get(run.path)
            apart = of_data if self.repeats else run.path
            members.setdefault((self._shown(run, self.setting_keys), apart), []).append(run)
        for key in [key for key in members if key[1] is None]:  # runs that have not started join their setting
            if twin := next((other for other in members if other != key and other[0] == key[0]), None):
                members[twin] += members.pop(key)
        cohorts: list[set[str]] = []
        settings = []
        for (shown, _), own in members.items():
            used = {samples[run.path] for run in own if run.path in samples}
            number = next((n for n, cohort in enumerate(cohorts) if cohort & used), len(cohorts)) if used else 0
            cohorts[number : number + 1] = [used.union(*cohorts[number : number + 1])] if used else cohorts[:1]
            settings.append(Setting(shown, own, number))
        return settings

    def _rank(self, setting: Setting) -> tuple[Any, ...]:
        """A repeat that failed counts before the mean, which would hide it."""
        values = setting.values or [run.value for run in setting.runs if run.value is not None]
        failed = sum(run.status == "failed" or (run.status in DONE and run.value is None) for run in setting.runs)
        score = self.monitor.score({self.monitor.metric: statistics.fmean(values) if values else None})
        return setting.cohort, min(map(_tier, setting.runs)), failed / len(setting.runs), -score

    def _cohort(self, setting: Setting) -> dict[str, str]:
        return {} if self.is_ranked else {"scored on": f"set {setting.cohort + 1}"}

    def _shown(self, run: Run, keys: Iterable[str]) -> tuple[str, ...]:
        values = (run.settings.get(key) for key in keys)
        return tuple(
            "–" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value) for value in values
        )


def _repeats_among(runs: list[Run], differing: list[str]) -> set[str]:
    if not set(DRAWS) & set(differing):
        return set()
    records = (
        (RunFolder(run.path).records() or SweepFolder(run.path.parent).trial(run.path.name).get("records", {}))
        for run in runs
    )
    return set(differing) & set().union(*map(keys_of_repeats, records, (run.path for run in runs)))


def _samples_of(runs: list[Run], split: str) -> dict[Path, str]:
    """What stands for the samples that each was scored on. For a run without a digest, its config must tell."""
    scored = [run for run in runs if run.value is not None and split in ("val", "test")]
    configs = {run.path: str([run.settings.get(f"data{key}") for key in _CHOOSE_SAMPLES]) for run in scored}
    digests = {run.path: digest for run in scored if (digest := run.summary.get("digests", {}).get(split))}
    by_config = {configs[path]: digest for path, digest in digests.items()}
    return {path: digests.get(path) or by_config.get(config, config) for path, config in configs.items()}


def value_of(summary: Mapping[str, Any], monitor: Monitor) -> float | None:
    """The best that the metric reached, where the run monitored it; otherwise its latest.

    A fold counts with its latest, as the best of its evaluations would be chosen by the very samples that it scores.
    For a paused run the score at the pause counts too. If that is not finite, the run has no value.
    """
    at_pause = metrics_at_pause(summary)
    latest = {**summary.get("metrics", {}), **at_pause}.get(monitor.metric)
    if summary.get("config", {}).get("data", {}).get("folds"):
        return latest
    for best in filter(None, (summary.get("best"), summary.get("best_ema"))):
        if (best["metric"], best["mode"]) == (monitor.metric, monitor.mode):
            if monitor.metric not in at_pause:
                return best["value"]
            better = max if monitor.mode == "max" else min
            return None if latest is None else better(latest, best["value"])
    return latest


def metrics_at_pause(summary: Mapping[str, Any]) -> Mapping[str, Any]:
    return summary.get("pause", {}).get("metrics", {})


def _tier(run: Run) -> tuple[int, float]:
    """Values rank runs only within a tier. Of those that were cut short, the ones that got further come first."""
    if run.status == "failed":
        return 3, 0
    if run.is_cut_short:
        return 1, -run.summary.get("pause", {}).get("share", 0)
    return (2 if run.value is None and run.status not in DONE else 0), 0


def _runs_under(folder: Path, depth: int = 3) -> Iterator[tuple[Path, dict[str, Any]]]:
    run, sweep = RunFolder(folder), SweepFolder(folder)
    if (summary := run.summary()).get("status") or run.is_run():
        yield folder, summary if "config" in summary else {**summary, "config": run.config()}
        return
    found = set()
    for child in sorted(entry.name for entry in os.scandir(folder) if entry.is_dir()) if depth else ():
        for path, summary in () if child.startswith(".") else _runs_under(folder / child, depth - 1):
            found.add(path.name)
            yield path, summary
    if sweep.is_sweep():
        yield from ((folder / name, {"config": trial["config"]}) for name, trial in sweep.trials(but=found).items())


def _monitor(summaries: Iterable[Mapping[str, Any]], metric: str | None, mode: str | None) -> Monitor:
    summaries = list(summaries)
    used = Counter((s["monitor"]["metric"], s["monitor"]["mode"]) for s in summaries if s.get("monitor"))
    if metric is None:
        metric, usual = used.most_common(1)[0][0] if used else ("train/loss", "min")
        return Monitor(metric, mode or usual)
    logged = {name for summary in summaries for name in (*summary.get("metrics", ()), *metrics_at_pause(summary))}
    if metric not in logged:
        raise UsageError(f"--metric: no run has logged {metric}. {suggest(metric, logged)}")
    try:
        return Monitor.of(metric, mode or dict(used.keys()).get(metric))
    except UsageError:
        raise UsageError(f"Is a higher or a lower {metric} better? Add --mode max or --mode min.") from None


def _settings(summary: Mapping[str, Any]) -> dict[str, Any]:
    settings = flatten(summary["config"])
    settings.pop("run.name", None)  # the folder's name shows it
    return {key.removesuffix("._target_"): value for key, value in settings.items() if Role.PLACE not in role_of(key)}


def _differing(settings: list[Mapping[str, Any]]) -> list[str]:
    """A key that only comes and goes with its component, as `optimizer.betas` does, is left out."""
    keys = dict.fromkeys(key for one in settings for key in one)

    def differs(key: str) -> bool:
        present = [one[key] for one in settings if key in one]
        if any(value != present[0] for value in present):
            return True
        owner = next((key[:end] for end in range(len(key) - 1, 0, -1) if key[end] == "." and key[:end] in keys), None)
        kinds = [one.get(owner) for one in settings if key in one] if owner else [None]
        return len(present) < len(settings) and any(
            key not in one and one.get(owner or "") in kinds for one in settings
        )

    return [key for key in keys if differs(key)]

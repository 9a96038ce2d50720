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
from trainkit.runs.sweep_folder import SweepFolder

REPEATS = ("seed", "data.fold")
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
        self.runs = sorted(runs, key=lambda run: (_tier(run), -self._score(run.value)))
        self.keys = _differing([run.settings for run in runs])

    def table(self) -> Table:
        rows = [
            [
                run.name,
                *self._shown(run, self.keys),
                terminal.number(run.value),
                run.shown_status,
                terminal.duration(run.seconds),
            ]
            for run in self.runs
        ]
        return ["run", *self.keys, self.monitor.metric, "status", "time"], rows

    def means(self) -> Table:
        """Mean ± sample deviation of the runs that differ only in seed or fold. No rows if none do."""
        keys = [key for key in self.keys if key not in REPEATS]
        rows = [
            [*setting, f"{terminal.number(mean)} ± {terminal.number(deviation)}", str(count)]
            for setting, (mean, deviation, count) in self._groups().items()
        ]
        return [*keys, self.monitor.metric, "runs"], rows if len(keys) < len(self.keys) else []

    def records(self) -> Iterator[dict[str, Any]]:
        """A flat row for each run."""
        groups, keys = self._groups(), [key for key in self.keys if key not in REPEATS]
        shows_steps = any(run.is_cut_short for run in self.runs)
        for run in self.runs:
            row = {"dir": str(run.path), **{key: run.settings.get(key) for key in self.keys}}
            row |= {self.monitor.metric: run.value, "status": run.status, "seconds": round(run.seconds, 2)}
            if len(keys) < len(self.keys):
                row |= zip(
                    ("mean", "deviation", "runs"),
                    groups.get(self._shown(run, keys), (None, None, 0)),
                    strict=True,
                )
            yield row | {"step": run.step} if shows_steps else row

    def _groups(self) -> dict[tuple[str, ...], tuple[float, float | None, int]]:
        keys = [key for key in self.keys if key not in REPEATS]
        values: dict[tuple[str, ...], list[float]] = {}
        for run in self.runs:
            if run.value is not None and run.status in DONE:
                values.setdefault(self._shown(run, keys), []).append(run.value)
        found = {
            key: (statistics.fmean(v), statistics.stdev(v) if len(v) > 1 else None, len(v)) for key, v in values.items()
        }
        return dict(sorted(found.items(), key=lambda item: -self._score(item[1][0])))

    def _shown(self, run: Run, keys: Iterable[str]) -> tuple[str, ...]:
        values = (run.settings.get(key) for key in keys)
        return tuple(
            "–" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value) for value in values
        )

    def _score(self, value: float | None) -> float:
        return self.monitor.score({self.monitor.metric: value})


def value_of(summary: Mapping[str, Any], monitor: Monitor) -> float | None:
    """The best that the metric reached, where the run monitored it; otherwise its latest.

    For a paused run the score at the pause counts too. If that is not finite, the run has no value.
    """
    at_pause = metrics_at_pause(summary)
    latest = {**summary.get("metrics", {}), **at_pause}.get(monitor.metric)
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

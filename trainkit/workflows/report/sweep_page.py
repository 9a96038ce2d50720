"""The page that compares runs: their curves together, and the metric against each setting that differs."""

import dataclasses
import math
from itertools import pairwise
from pathlib import Path
from typing import Any

from trainkit.foundations.paths import without_folders
from trainkit.runs import cross_validation
from trainkit.runs.folder import RunFolder
from trainkit.runs.ranking import Ranking, Run, metrics_at_pause
from trainkit.workflows.report import pages, sections
from trainkit.workflows.report.charts import COLORS, Chart, Point, chart

_MOST_CURVES = 10
_MOST_NAMED_TICKS = 8
_WHOLE = "not cut short"
_CUT_SHORT = "cut short by halving"
_DOT_COLORS = {_CUT_SHORT: "#cbd5e1", _WHOLE: COLORS[0]}
"""In the order of drawing."""


def write_comparison(ranking: Ranking, path: Path) -> Path:
    names = list(dict.fromkeys([ranking.monitor.metric, "train/loss"]))
    curves = {_label(run): _curves(run, names) for run in ranking.runs[:_MOST_CURVES]}
    pooled = cross_validation.pooled(ranking.settings[0]) if ranking.is_ranked else {}
    return pages.write_page(
        path,
        "sweep.html",
        name=path.parent.name if path.name == "report.html" else path.stem,
        ranking=ranking,
        pooled=pooled,
        matrices=sections.laid_out(pooled)["matrix"],
        curves=list(
            filter(
                None,
                (
                    chart(name, {run: found[name] for run, found in curves.items() if len(found[name]) > 1})
                    for name in names
                ),
            )
        ),
        most_curves=_MOST_CURVES,
        dot_colors=_DOT_COLORS if any(run.is_cut_short for run in ranking.runs) else {},
        scatters=list(filter(None, (_against(ranking, key) for key in ranking.setting_keys))),
    )


def _label(run: Run) -> str:
    return without_folders(f"{run.name} ({run.status})" if run.is_cut_short else run.name)


def _curves(run: Run, names: list[str]) -> dict[str, list[Point]]:
    """The score at a pause is not in the run's log, and may be its only one."""
    curves = pages.curves(RunFolder(run.path), names)
    for name in names:
        points = curves.setdefault(name, [])
        value = metrics_at_pause(run.summary).get(name)
        if value is not None and (not points or points[-1][0] < run.step):
            points.append((run.step, value))
    return curves


def _against(ranking: Ranking, key: str) -> Chart | None:
    pairs: list[tuple[Any, float]] = [
        (run.settings.get(key), run.value) for run in ranking.runs if run.value is not None
    ]
    kinds = [_CUT_SHORT if run.is_cut_short else _WHOLE for run in ranking.runs if run.value is not None]
    settings = [setting for setting, _ in pairs]
    ticks: dict[float, str] | None
    if all(type(setting) in (int, float) for setting in settings) and pairs:
        is_wide = min(settings) > 0 and max(settings) / min(settings) >= 10
        places = [math.log10(setting) if is_wide else setting for setting in settings]
        ticks = {place: f"{setting:.3g}" for place, setting in zip(places, settings, strict=True)}
        gaps = [later - earlier for earlier, later in pairwise(sorted(ticks))]
        if gaps and min(gaps) * (_MOST_NAMED_TICKS + 2) < sum(gaps):  # the labels would collide
            powers = range(math.floor(min(places)), math.ceil(max(places)) + 1)
            ticks = {power: f"{10.0**power:g}" for power in powers} if is_wide else None
    else:
        labels = sorted(set(map(str, settings)))
        places, ticks = (
            [labels.index(str(setting)) for setting in settings],
            {n: without_folders(label)[-14:] for n, label in enumerate(labels)},
        )
    dots: dict[str, list[Point]] = {kind: [] for kind in _DOT_COLORS}
    for kind, place, (_, value) in zip(kinds, places, pairs, strict=True):
        dots[kind].append((place, value))
    drawn = chart(f"{ranking.monitor.metric} against {key}", dots, key, joined=False, x_ticks=ticks)
    if drawn is None or len(pairs) < 2:
        return None
    series = [dataclasses.replace(one, color=_DOT_COLORS[one.name]) for one in drawn.series]
    return dataclasses.replace(drawn, series=series)

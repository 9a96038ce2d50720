"""A run's `report.html`."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trainkit.foundations.output_files import default_output
from trainkit.runs.folder import DATA_BOUND_SHARE, RunFolder, to_yaml
from trainkit.workflows.report import pages, sections
from trainkit.workflows.report.charts import Chart, Point, chart

_TRAINING_LOSSES = {"window": "train/loss", "epoch": "train/epoch_loss"}


def write_report(folder: RunFolder, output: Path | None = None) -> Path:
    summary = folder.summary()
    evaluations = {split: folder.evaluation(split) for split in folder.evaluated_splits()}
    split = "val" if evaluations.get("val") else "test"
    evaluation = evaluations.get(split, {})
    curves = pages.curves(folder)
    return pages.write_page(
        output or default_output(folder.path / "report.html"),
        "run.html",
        name=folder.path.name,
        summary=summary,
        results=_results(summary.get("metrics", {})),
        charts=list(filter(None, _charts(curves, summary))),
        losses={name: curves[key][-1][1] for name, key in _TRAINING_LOSSES.items() if key in curves},
        split=split,
        evaluated_at=evaluation.get("step"),
        sections=sections.laid_out(evaluation),
        time=_time(summary.get("seconds", {})),
        config=to_yaml(folder.config()),
        environment=json.dumps(folder.environment(), indent=2, ensure_ascii=False),
    )


def _results(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The latest values, as a table of splits by names."""
    cells = {
        tuple(key.split("/")): value for key, value in metrics.items() if re.fullmatch(r"(val|test)\w*/[^/]+", key)
    }
    return {
        "cells": cells,
        "splits": list(dict.fromkeys(s for s, _ in cells)),
        "names": list(dict.fromkeys(n for _, n in cells)),
    }


def _charts(curves: Mapping[str, list[Point]], summary: Mapping[str, Any]) -> Iterator[Chart | None]:
    by_name: dict[str, dict[str, list[Point]]] = {
        "loss": {},
        summary.get("monitor", {}).get("metric", "").partition("/")[2]: {},
    }
    for key, points in curves.items():
        prefix, _, name = key.partition("/")
        if prefix == "lr" and "no_decay" not in name and (name or not any(k.startswith("lr/") for k in curves)):
            by_name.setdefault("learning rate", {})[name or "lr"] = points
        elif key == _TRAINING_LOSSES["epoch"]:
            by_name["loss"]["train, mean of the epoch"] = points
        elif re.fullmatch(r"train|(val|test)(_ema)?", prefix) and "/" not in name:
            by_name.setdefault(name, {})[prefix] = points
        elif (
            key not in ("step", "epoch")
            and prefix not in ("lr", "time", "memory")
            and not prefix.startswith(("train", "val", "test"))
        ):
            by_name[key] = {key: points}
    return (chart(title, data) for title, data in by_name.items())


def _time(seconds: Mapping[str, float]) -> dict[str, Any] | None:
    phases = {name: value for name, value in seconds.items() if name != "total"}
    if not any(phases.values()):
        return None
    phases["other"] = max(seconds["total"] - sum(phases.values()), 0)
    waiting = phases["data"] / (phases["data"] + phases["compute"])
    return {
        "phases": phases,
        "total": sum(phases.values()),
        "waiting": waiting if waiting > DATA_BOUND_SHARE else None,
    }

"""A run's `report.html`."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trainkit.foundations.output_files import default_output
from trainkit.runs.folder import DATA_BOUND_SHARE, RunFolder, to_yaml
from trainkit.runs.monitor import Monitor
from trainkit.runs.scores import Score, scores_in
from trainkit.workflows.report import pages, sections
from trainkit.workflows.report.charts import Chart, Point, chart
from trainkit.workflows.report.findings import Evidence, Finding, findings_in

_TRAINING_LOSSES = {"window": "train/loss", "epoch": "train/epoch_loss"}


def write_report(folder: RunFolder, output: Path | None = None) -> Path:
    summary = folder.summary()
    result = summary.get("result", {})
    evaluation = folder.evaluation(result.get("evaluation", "val"))
    split = "test" if result.get("evaluation") == "test" or not evaluation else "val"
    evaluation = evaluation or folder.evaluation("test")
    curves, scores = pages.curves(folder), scores_in(summary)
    return pages.write_page(
        output or default_output(folder.path / "report.html"),
        "run.html",
        name=folder.path.name,
        summary=summary,
        scores=scores,
        findings=_findings(scores, summary, curves, evaluation),
        results=_results(result.get("metrics", {}), summary.get("metrics", {})),
        charts=list(filter(None, _charts(curves, summary))),
        losses={name: curves[key][-1][1] for name, key in _TRAINING_LOSSES.items() if key in curves},
        split=split,
        evaluated_at=evaluation.get("step"),
        sections=sections.laid_out(evaluation),
        time=_time(summary.get("seconds", {})),
        config=to_yaml(folder.config()),
        environment=json.dumps(folder.environment(), indent=2, ensure_ascii=False),
    )


def _findings(
    scores: list[Score], summary: Mapping[str, Any], curves: Mapping[str, list[Point]], evaluation: Mapping[str, Any]
) -> list[Finding]:
    monitor = Monitor(**summary["monitor"]).on("val") if scores else None
    if not (monitor and (score := next((one for one in scores if one.metric == monitor.metric), None))):
        return []
    return findings_in(Evidence(score, monitor, curves, evaluation.get("sections", ())))


def _results(of_the_weights: Mapping[str, Any], latest: Mapping[str, Any]) -> dict[str, Any]:
    """A table of metrics by splits."""
    cells = {}
    differs = any(latest.get(key) != value for key, value in of_the_weights.items()) or not of_the_weights
    named = [("", *one) for one in of_the_weights.items()] + [(", latest" * differs, *one) for one in latest.items()]
    for suffix, key, value in named:
        if match := re.fullmatch(r"((?:val|test)\w*)/([^/]+)", key):
            cells[match[1] + suffix * match[1].startswith("val"), match[2]] = value
    splits, names = (list(dict.fromkeys(key[part] for key in cells)) for part in (0, 1))
    return {"cells": cells, "splits": splits, "names": names}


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
        elif prefix in ("grad_norm", "weight_norm"):
            continue  # one for each layer, which TensorBoard shows better
        elif re.fullmatch(r"train|val(_ema)?", prefix) and "/" not in name:
            by_name.setdefault(name, {})[prefix] = points
        elif (
            key not in ("step", "epoch")
            and prefix not in ("lr", "time", "memory")
            and not prefix.startswith(("train", "val", "test"))
        ):
            by_name[key] = {key: points}
    lines = {title: {name: one for name, one in data.items() if len(one) > 1} for title, data in by_name.items()}
    return (chart(title, data) for title, data in lines.items())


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

"""A run's `report.html`."""

import base64
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trainkit.foundations import files
from trainkit.runs.folder import RunFolder, to_yaml
from trainkit.workflows.report import pages
from trainkit.workflows.report.charts import Chart, Point, chart

_MOST_CLASSES_IN_A_GRID = 30
_MOST_CLASSES_LISTED = 40
_MOST_CONFUSIONS = 15
_DATA_BOUND_SHARE = 0.3
_PICTURE = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]+")


def write_report(folder: RunFolder, output: Path | None = None) -> Path:
    summary = folder.summary()
    details = files.read_json(folder.evaluations / "val.json")
    split = "val" if details else "test"
    details = details or files.read_json(folder.evaluations / "test.json")
    for mistake in details.get("mistakes", ()):  # a folder from elsewhere must not make the page call out
        mistake["pictures"] = [picture for picture in mistake["pictures"] if _PICTURE.fullmatch(picture)]
    return pages.write_page(
        output or folder.path / "report.html",
        "run.html",
        name=folder.path.name,
        summary=summary,
        results=_results(summary.get("metrics", {})),
        charts=list(filter(None, _charts(pages.curves(folder), summary))),
        split=split,
        details=details,
        per_class=_per_class(details.get("per_class")),
        confusion=_confusion(details),
        time=_time(summary.get("seconds", {})),
        config=to_yaml(folder.config()),
        environment=json.dumps(files.read_json(folder.environment_file), indent=2, ensure_ascii=False),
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
        elif re.fullmatch(r"train|(val|test)(_ema)?", prefix) and "/" not in name and name != "epoch_loss":
            by_name.setdefault(name, {})[prefix] = points
        elif (
            key not in ("step", "epoch")
            and prefix not in ("lr", "time", "memory")
            and not prefix.startswith(("train", "val", "test"))
        ):
            by_name[key] = {key: points}
    return (chart(title, data) for title, data in by_name.items())


def _per_class(table: Mapping[str, list[Any]] | None) -> dict[str, Any] | None:
    if not table:
        return None
    score = "iou" if "iou" in table else "f1"
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    rows.sort(key=lambda row: 2 if row[score] is None else row[score])
    return {
        "columns": list(table)[1:],
        "score": score,
        "rows": rows[:_MOST_CLASSES_LISTED],
        "more": rows[_MOST_CLASSES_LISTED:],
    }


def _confusion(details: Mapping[str, Any]) -> dict[str, Any] | None:
    if not details.get("confusion") or not details.get("per_class"):
        return None
    classes, totals = details["per_class"]["class"], details["per_class"]["count"]
    cells = {(actual, predicted): (count, count / totals[actual]) for actual, predicted, count in details["confusion"]}
    if len(classes) <= _MOST_CLASSES_IN_A_GRID:
        return {"classes": classes, "cells": cells, "as_shares": max(totals) > 9999}
    wrong = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: cells[pair], reverse=True)
    worst = [
        (classes[actual], classes[predicted], *cells[actual, predicted])
        for actual, predicted in wrong[:_MOST_CONFUSIONS]
    ]
    return {"picture": _heat_map(cells, len(classes)), "worst": worst}


def _heat_map(cells: Mapping[tuple[int, int], tuple[int, float]], classes: int) -> str:
    """At most 250 cells a side, each showing the largest share within it, so that single errors stay visible."""
    from PIL import Image

    side = min(classes, 250)
    image = Image.new("RGB", (side, side), "white")
    for (actual, predicted), (_, share) in sorted(cells.items(), key=lambda cell: cell[1][1]):
        strength = 0.15 + 0.85 * share**0.5
        ink = (37, 99, 235) if actual == predicted else (220, 38, 38)
        image.putpixel(
            (predicted * side // classes, actual * side // classes),
            tuple(round(255 - strength * (255 - c)) for c in ink),
        )
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _time(seconds: Mapping[str, float]) -> dict[str, Any] | None:
    phases = {name: value for name, value in seconds.items() if name != "total"}
    if not any(phases.values()):
        return None
    phases["other"] = max(seconds["total"] - sum(phases.values()), 0)
    waiting = phases["data"] / (phases["data"] + phases["compute"])
    return {
        "phases": phases,
        "total": sum(phases.values()),
        "waiting": waiting if waiting > _DATA_BOUND_SHARE else None,
    }

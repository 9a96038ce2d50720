"""An evaluation's sections, laid out for the page. They may come from anyone's folder."""

import base64
import io
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from trainkit.workflows.report.charts import chart

Section = Mapping[str, Any]

_MOST_LABELS_IN_A_GRID = 30
_MOST_ROWS_LISTED = 40
_MOST_CONFUSIONS = 15
_PICTURE = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]+")


def laid_out(evaluation: Mapping[str, Any]) -> dict[str, list[Section]]:
    """By kind."""
    layouts = {"matrix": _matrix, "table": _table, "plot": _plot, "gallery": _gallery}
    sections = evaluation.get("sections", ())
    return {
        kind: [{**one, **layout(one)} for one in sections if one["kind"] == kind] for kind, layout in layouts.items()
    }


def _table(section: Section) -> Section:
    columns = section["columns"]
    rows = [dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=False)]
    if score := section.get("score"):
        rows.sort(key=lambda row: 2 if row[score] is None else row[score])
    return {"rows": rows[:_MOST_ROWS_LISTED], "more": rows[_MOST_ROWS_LISTED:]}


def _plot(section: Section) -> Section:
    # JSON has null for a value that was not finite.
    series = {name: [(x, y) for x, y in points if None not in (x, y)] for name, points in section["series"].items()}
    options = {name: section[name] for name in ("x_label", "y_label", "joined", "diagonal")}
    points = [point for own in series.values() for point in own]
    return {"only_point": points[0]} if len(points) == 1 else {"chart": chart("", series, **options)}


def _gallery(section: Section) -> Section:
    # Anything but an embedded picture would make the page call out.
    figures = [
        {"passages": (), **one, "pictures": list(filter(_PICTURE.fullmatch, one["pictures"]))}
        for one in section["figures"]
    ]
    is_wide = len(figures) == 1 and not figures[0].get("heading")
    return {"figures": figures, "is_wide": is_wide or any(len(figure["pictures"]) > 1 for figure in figures)}


def _matrix(section: Section) -> Section:
    labels = section["labels"]
    totals: Counter[int] = Counter()
    for actual, _, count in section["cells"]:
        totals[actual] += count
    cells = {
        (actual, predicted): (count, count / totals[actual]) for actual, predicted, count in section["cells"] if count
    }
    if len(labels) <= _MOST_LABELS_IN_A_GRID:
        return {"picture": None, "cells": cells, "as_shares": max(totals.values(), default=0) > 9999}
    wrong = sorted((pair for pair in cells if pair[0] != pair[1]), key=cells.__getitem__, reverse=True)
    worst = [(labels[actual], labels[taken], *cells[actual, taken]) for actual, taken in wrong[:_MOST_CONFUSIONS]]
    return {"picture": _heat_map(cells, len(labels)), "worst": worst}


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

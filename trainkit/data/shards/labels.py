"""The labels of a shard's rows, and the classes that all shards' labels add up to."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.files.label_cells import flags_in
from trainkit.data.files.scanning import composed
from trainkit.data.files.table import clean_cell
from trainkit.data.shards.rows import Row, Span
from trainkit.data.split import Indices
from trainkit.foundations import terminal

Label = str | list[str] | None
"""A list where a sample can have several."""
_USUAL_COLUMNS = ("cls", "label", "labels", "class", "fine_label", "category", "target")
_FEWEST_PAIRS_TO_JUDGE = 30


def label_of(row: Row, file: IO[bytes], column: str | None, class_names: Mapping[str, list[str]]) -> Label:
    """`class_names` are those that the shard declares, by column. Raises ValueError."""
    column = label_column(row.cells, column, class_names)
    value = row.cells.get(column or "")
    names = class_names.get(column or "")
    if isinstance(value, Span):
        try:
            value = value.text(file)
        except UnicodeError:
            raise ValueError(f"its {column} is not UTF-8 text") from None
    if isinstance(value, list):
        return [name for item in value if (name := _name_of(item, names)) is not None]
    return _name_of(value, names)


def label_column(columns: Iterable[str], given: str | None, class_names: Mapping[str, list[str]]) -> str | None:
    if given:
        return given
    by_title = {column.lower(): column for column in columns}
    only_declared = next(iter(class_names)) if len(class_names) == 1 else None
    return next((by_title[title] for title in _USUAL_COLUMNS if title in by_title), only_declared)


def _name_of(value: Any, names: list[str] | None) -> str | None:
    if value is None or value != value or (names and value == -1):  # -1 is a hidden label, as in many test sets
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int | float):
        raise ValueError(f"its label is neither a name nor a number, but {value!r:.40}")
    if names and isinstance(value, int):
        if not 0 <= value < len(names):
            raise ValueError(f"its label is {value}, but the shard names {len(names)} classes")
        value = names[value]
    return " ".join(clean_cell(str(value)).split()) or None


class Labels:
    """The different labels of all shards. A sample holds only its label's number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.examples: list[int] = []
        """For each label, the first sample that has it."""

    def add(self, texts: Sequence[str], own_numbers: Indices, first_sample: int) -> NDArray[np.int32]:
        """`texts` are a shard's labels in JSON, and `own_numbers` point into them. Returns the common numbers."""
        if new := [own for own, text in enumerate(texts) if text not in self._numbers]:
            first_rows = np.unique(own_numbers, return_index=True)[1]
            self.examples += (first_sample + first_rows[new]).tolist()
            self._numbers |= {texts[own]: number for number, own in enumerate(new, len(self._numbers))}
        return np.fromiter(map(self._numbers.get, texts), np.int32, len(texts))[own_numbers]

    def values(self) -> list[Any]:
        return [json.loads(text) for text in self._numbers]

    def names(self, given_classes: Sequence[object] | None) -> tuple[list[list[str] | None], bool]:
        """The class names in each label, or None where it is absent; and whether a sample can have several."""
        labels: list[Label] = self.values()
        multi_label = any(isinstance(label, list) for label in labels)
        names = _without_flags([[label] if isinstance(label, str) else label for label in labels])
        classes = [composed(str(name)) for name in given_classes or ()]
        found = {name for label in names for name in label or ()}
        if not found <= set(classes) and all(name.isdecimal() for name in found):
            numbered = {name: classes[int(name)] for name in found if int(name) < len(classes)}
            names = [label and [numbered.get(name, name) for name in label] for label in names]
        return names, multi_label


def in_order(names: Iterable[str]) -> list[str]:
    """Numbers keep their order, so that the label 10 is class 10, and not class 2."""
    names = sorted(names)
    return sorted(names, key=int) if all(re.fullmatch(r"-?\d+", name) for name in names) else names


def _without_flags(labels: list[list[str] | None]) -> list[list[str] | None]:
    """If every label is a row of zeros and ones of one length, each place is a class."""
    rows = [flags_in(" ".join(label)) if len(label) > 1 else None for label in labels if label is not None]
    if not all(rows) or len({len(row or ()) for row in rows}) != 1:
        return labels
    places = ([str(place) for place, is_set in enumerate(row or ()) if is_set] for row in rows)
    return [None if label is None else next(places) for label in labels]


def point_out_sorted_classes(classes: Indices, bounds: Indices, window: int) -> None:
    """Compares how often two samples of one shard share a class with how often any two do."""
    counts = [np.bincount(part) for part in np.split(classes, bounds[1:-1]) if len(part)]
    alike_within = sum(_pairs(of_shard) for of_shard in counts)
    if len(counts) < 2 or alike_within < _FEWEST_PAIRS_TO_JUDGE:
        return
    within = alike_within / _pairs(np.diff(bounds))
    overall = _pairs(np.bincount(classes)) / _pairs(np.array([len(classes)]))
    if within <= min(1.5 * overall, (1 + overall) / 2):
        return
    if len(counts) <= window:
        terminal.say("The shards are sorted by class. That does no harm, since one window holds them all.")
    else:
        terminal.warn(
            f"The shards are sorted by class, and only {window} of {len(counts):,} are shuffled together, so a batch "
            "sees few of the classes. Write the shards in shuffled order, or raise data.window."
        )


def _pairs(counts: Indices) -> float:
    return float((counts * (counts - 1.0)).sum() / 2)

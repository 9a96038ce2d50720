"""From the values found in masks to classes. Only a void value is dropped unless the user asks, and none merged."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.image.store import Scan
from trainkit.foundations.errors import UsageError, listing

_GREY = 0x010101
_VOID_NAMES = ("void", "unlabeled", "unlabelled", "ignore")
_VOID_NUMBERS = (-1, 65535, 255)
_VOID_COLOUR = 0xE0E0C0  # Pascal VOC's outlines
_VOID_VALUES = (*_VOID_NUMBERS, _VOID_COLOUR)
ClassValues = dict[str, list[int]]


@dataclass(frozen=True)
class MaskValues:
    mode: str
    of_entry: NDArray[np.int64]
    """The value of each of the scan's mask entries, in terms that all the files share."""

    @staticmethod
    def found_in(scan: Scan, known_mode: str | None) -> "MaskValues":
        files, values, colors, _ = scan.mask_entries.T
        modes = scan.mask_modes[files]
        is_grey, palette = bool((colors == (colors & 255) * _GREY).all()), modes == "palette"
        # Image optimisers renumber each file's palette; only the colours then mean the same everywhere.
        renumbered = len(set(zip(values[palette], colors[palette], strict=True))) > len(set(values[palette]))
        by_index = palette.any() and "colour" not in modes and not renumbered and (palette.all() or not is_grey)
        if known_mode == "colour" or not (is_grey or by_index):
            return MaskValues("colour", colors)
        if by_index:
            return MaskValues("palette", values)
        return MaskValues("grey", np.where(modes == "grey", values, colors & 255))

    def show(self, value: int) -> str:
        return f"#{value:06x}" if self.mode == "colour" else str(value)

    def parse(self, written: Any, key: str) -> range:
        """A number, a range such as `1-255`, or a colour such as `#ff0000` (`0xff0000` as a key in an override)."""
        text = str(written).strip()
        if color := re.fullmatch(r"(?:#|0x)([0-9a-fA-F]{6})", text):
            value = int(color[1], 16)
            if self.mode == "colour" or (self.mode == "grey" and value % _GREY == 0):
                value = value if self.mode == "colour" else value & 255
                return range(value, value + 1)
        elif (span := re.fullmatch(r"(-?\d+)(?:-(\d+))?", text)) and (self.mode != "colour" or text == "0"):
            return range(int(span[1]), int(span[2] or span[1]) + 1)
        example = "colours, such as '#ff0000'" if self.mode == "colour" else "numbers, such as 255 or 1-254"
        raise UsageError(f"{key}: these are {self.mode} masks, so write {example}, not {written!r}.")


def from_mapping(mapping: Mapping[Any, Any], names: Sequence[str], found: MaskValues) -> tuple[ClassValues, set[int]]:
    """The classes, and the values that the mapping sends to null."""
    present = set(found.of_entry.tolist())
    classes: dict[str | None, list[int]] = {name: [] for name in names}
    for written, meaning in mapping.items():
        if names and isinstance(meaning, int) and 0 <= meaning < len(names):
            meaning = names[meaning]
        if names and meaning is not None and meaning not in names:
            raise UsageError(f"data.values: {meaning!r} is not one of the classes ({listing(names)}).")
        span = found.parse(written, "data.values")
        values = sorted((value for value in present if value in span), reverse=True) or [span[-1]]
        if twice := [value for value in values if any(value in taken for taken in classes.values())]:
            raise UsageError(f"data.values maps {found.show(twice[0])} twice.")
        classes.setdefault(None if meaning is None else str(meaning), []).extend(
            values[::-1] if 0 in values else values
        )
    order = [meaning for meaning in classes if meaning is not None and classes[meaning]]
    if not names and all(isinstance(meaning, int | None) for meaning in mapping.values()):
        order.sort(key=int)
    return {name: classes[name] for name in order}, set(classes.get(None, ()))


def in_order(
    values: list[int], names: Sequence[str], found: MaskValues, stated_values: Sequence[int] | None = None
) -> ClassValues:
    """Each value is a class. `names` are by value where that can be, so that an absent value shifts nothing."""
    *others, last = values
    by_value = found.mode != "colour" and values[0] >= 0 and all(value < len(names) for value in others)
    if not names:
        named = {}
    elif stated_values and found.mode != "colour":
        named = dict(zip(stated_values, names, strict=True))
        if unnamed := [value for value in values if value not in named and value not in (0, *_VOID_VALUES)]:
            raise UsageError(f"classes.txt has no name for the mask value {listing(unnamed)}. Add it, or ignore it.")
    elif by_value and (last < len(names) or len(values) != len(names) or (last in _VOID_VALUES and len(values) > 2)):
        named = dict(enumerate(names))
    elif len(names) == len(values) or (len(names) == len(others) and last in _VOID_VALUES):
        named = dict(zip(values, names, strict=False))
    else:
        raise UsageError(
            f"{len(names)} class names cannot name {len(values)} mask values ({listing(map(found.show, values), 20)}). "
            "Say which is which with data.values, or leave a value out with data.ignore_index."
        )
    classes = {named.get(value, found.show(value)): [value] for value in values}
    if len(classes) < len(values):
        raise UsageError("Two mask values have the same class name. To merge them, use data.values.")
    return classes


def void_values(present: Collection[int], named: Collection[int], found: MaskValues) -> set[int]:
    """The usual void values that are clearly no class: the others have names, or are numbered 0, 1, 2 and so on."""
    rest = set(present)
    for value in (_VOID_COLOUR,) if found.mode == "colour" else _VOID_NUMBERS:
        others = rest - {value}
        if value in named or len(others) < 2:  # the two values of a binary mask are classes
            continue
        is_numbered = min(others) >= 0 and max(others) < 2 * len(others) and not 0 < value <= max(others) + 1
        if named or is_numbered or found.mode == "colour":
            rest = others
    return set(present) - rest


def refuse_possible_void(classes: ClassValues, names: Sequence[str], found: MaskValues) -> None:
    values = [value for (value,) in classes.values()]
    doubtful = values[-1:] if names else []
    if len(values) > 2 and found.mode != "colour":
        doubtful += [value for value in values if value < 0 or (value in _VOID_NUMBERS and values[-2] < value / 2 - 1)]
    for name, (value,) in classes.items():
        if name.lower() in _VOID_NAMES or (name not in names and value in doubtful):
            shown = found.show(value)
            raise UsageError(
                f"The mask value {shown} ({name if name in names else 'without a name'}) may mark unlabelled pixels. "
                f"To leave them out, set 'data.ignore_index={shown}'. To train on them, set data.keep_void=true."
            )

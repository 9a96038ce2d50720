"""What `check` can tell from having decoded every file."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trainkit.data.split import UNREADABLE

_MOST_COPIES_SHOWN = 4


class _Copy(NamedTuple):
    split: str
    path: str
    label: object


def findings_in(splits: Mapping[str, Any]) -> dict[str, list[str]]:
    """Lines by heading, for splits over one store."""
    store = next(iter(splits.values())).store
    copies: dict[object, list[_Copy]] = {}
    for name, split in splits.items():
        for index, file in enumerate(split.files.tolist()):
            image_checksum, mask_checksum = store.survey.checksums[file, :2]
            # Cached pixels also show copies that were saved in another lossless form.
            content = hashlib.sha1(store.get(file)[0].data).digest() if store.blocks else image_checksum
            label = split.targets[index].tobytes() if hasattr(split, "targets") else mask_checksum
            copies.setdefault(content, []).append(_Copy(name, split.name(index), label))
    return {
        UNREADABLE: list(store.survey.problems.values()),
        "Duplicates across splits": _differing(copies, lambda copy: copy.split),
        "Duplicates with conflicting labels": _differing(copies, lambda copy: copy.label),
    }


def _differing(copies: Mapping[object, list[_Copy]], side_of: Callable[[_Copy], object]) -> list[str]:
    """A line for each group of copies with more than one side. It names a file of every side."""
    lines = []
    for group in copies.values():
        first_of_side = {side_of(copy): copy for copy in reversed(group)}
        if len(first_of_side) > 1:
            witnesses = set(first_of_side.values())
            room = max(_MOST_COPIES_SHOWN - len(witnesses), 0)
            shown = witnesses.union([copy for copy in group if copy not in witnesses][:room])
            line = " = ".join(f"{copy.path} ({copy.split})" for copy in group if copy in shown)
            lines.append(line if len(shown) == len(group) else f"{line} and {len(group) - len(shown)} more")
    return lines

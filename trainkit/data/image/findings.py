"""What `check` can tell from having decoded every file."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from trainkit.data.split import UNREADABLE

_MOST_COPIES_SHOWN = 4


class _Copy(NamedTuple):
    split: str
    path: str
    label: object


def findings_in(splits: Mapping[str, Any]) -> dict[str, list[str]]:
    """Lines by heading, for splits over one store."""
    store = next(iter(splits.values())).store
    identities = {name: store.identities(split.files) for name, split in splits.items()}
    distinct, counts = np.unique(np.concatenate(list(identities.values())), return_counts=True)
    copies: dict[object, list[_Copy]] = {}
    for name, split in splits.items():
        repeated = np.flatnonzero(np.isin(identities[name], distinct[counts > 1]))
        labels = split.targets[repeated] if hasattr(split, "targets") else store.checksums(split.files[repeated])[:, 1]
        for index, label in zip(repeated.tolist(), labels, strict=True):
            copies.setdefault(identities[name][index], []).append(_Copy(name, split.name(index), label.tobytes()))
    return {
        UNREADABLE: store.problems,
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

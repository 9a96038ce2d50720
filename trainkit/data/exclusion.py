"""`data.exclude`: leaves out the samples that a table names. The others keep their splits and caches."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trainkit.data.readers.formats import open_table
from trainkit.data.readers.rows import ReadOptions
from trainkit.data.spelling import clean_cell, composed, simplified
from trainkit.data.split import Split
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.paths import local_path

_CHARACTERS_COMPARED = 40


def without_excluded(splits: Mapping[str, object], place: str) -> tuple[dict[str, Split | None], str]:
    """The splits, with None where nothing is left, and a checksum of what was left out."""
    path = local_path(place, "data.exclude")
    texts = read_by_path(path, "data.exclude", "text")
    unmatched = set(texts)
    remaining: dict[str, Split | None] = {}
    counts: dict[str, int] = {}
    for side, split in splits.items():
        if not isinstance(split, Split):
            raise UsageError("data.exclude needs samples with names, and a stream has none. Drop it.")
        is_kept = np.ones(len(split), bool)
        for index in range(len(split)):
            if (name := spelling(split.name(index))) in texts:
                _refuse_moved_row(path, name, texts[name], split.text(index))
                unmatched.discard(name)
                is_kept[index] = False
        part = split.subset(np.flatnonzero(is_kept))
        if side == "train" and not len(part):
            raise UsageError(f"data.exclude: {path} leaves no training sample. Keep only the rows to leave out.")
        remaining[side] = part if len(part) else None
        counts[side] = len(split) - len(part)
    if texts and unmatched == texts.keys():
        raise UsageError(
            f"data.exclude: no path in {path.name} names a sample, such as {min(unmatched)}. Paths start from "
            "data.root. If those files are gone, drop data.exclude."
        )
    terminal.say(f"Left out by {path.name}: {', '.join(f'{count:,} {side}' for side, count in counts.items())}")
    if evaluated := sum(counts.values()) - counts.get("train", 0):
        terminal.warn(
            f"data.exclude leaves out {evaluated:,} sample(s) that would be evaluated. If some are only hard, and not "
            "wrong, the scores are too high."
        )
    if unmatched:
        terminal.warn(
            f"data.exclude: {len(unmatched):,} of the {len(texts):,} paths in {path.name} name no sample: "
            f"{listing(sorted(unmatched), most=3)}. Paths start from data.root. If those files are gone, all is well."
        )
    return remaining, f"{zlib.crc32(ascii(sorted(texts.keys() - unmatched)).encode()):08x}"


def read_by_path(path: Path, key: str, column: str) -> dict[str, str]:
    """For each sample's name, what the table has beside it in that column, if anything."""
    if not path.is_file():
        raise UsageError(f"{key}: there is no file {path}.")
    with open_table(path, ReadOptions(lambda cells: "path" in map(simplified, cells), encoding_key=None)) as rows:
        names, texts = (rows.find(key, None, (name,)) for name in ("path", column))
        if names is None:
            raise UsageError(f"{key}: {path} has no column `path`. Add that header, as `trainkit audit` does.")
        listed = [(str(row.cells.get(names, "")), str(row.cells.get(texts, "")) if texts else "") for row in rows]
    return {spelling(name): text for name, text in listed if name.strip()}


def spelling(name: str) -> str:
    """One for all the ways of writing it. An apostrophe in front keeps a spreadsheet from running it."""
    name = re.sub(r", row (\d+)$", r", line \1", clean_cell(name))
    return os.path.normpath(name.removeprefix("'").replace("\\", "/"))


def _refuse_moved_row(path: Path, name: str, listed: str, found: str | None) -> None:
    """A text is named by its row, and every row moves when one above it is removed."""
    starts = {simplified(composed(text))[:_CHARACTERS_COMPARED] for text in (listed, found or "")}
    if listed and found is not None and len(starts) > 1:
        raise UsageError(
            f"data.exclude: {path} has {listed[:60]!r} for {name}, which now holds {found[:60]!r}. "
            "Rows have moved since the audit: run it again."
        )

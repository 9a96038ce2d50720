"""Runs that differ only in a random draw are repeats of one setting. None of them is better than another."""

from collections.abc import Mapping
from pathlib import Path

from trainkit.foundations.interpolations import sources_of
from trainkit.foundations.sections import flatten
from trainkit.runs.folder import REFERENCES_RECORD
from trainkit.runs.stored_yaml import from_yaml

DRAWS = ("seed", "data.split_seed", "data.fold")


def keys_of_repeats(records: Mapping[str, str], folder: Path) -> set[str]:
    """The draws, the keys that they come from, and those that come from either. `records` are a run's."""
    expressions = flatten(from_yaml(records.get(REFERENCES_RECORD, ""), folder / REFERENCES_RECORD) or {})
    links = [(key, source) for key, text in expressions.items() for source in sources_of(key, str(text))]
    keys = set(DRAWS)
    for pairs in links, [(source, key) for key, source in links]:
        while more := {other for one, other in pairs if one in keys} - keys:
            keys |= more
    return keys | {key.rstrip("0123456789").removesuffix(".") for key in keys}  # a list is one value

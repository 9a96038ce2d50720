"""Samples that belong together, such as one patient's. In two splits, they would make a score too high."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from trainkit.data.exclusion import read_by_path, spelling
from trainkit.data.spelling import clean_cell, simplified
from trainkit.data.split import Indices
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.paths import local_path
from trainkit.foundations.seeds import Seeds, spread

ROBOFLOW_TITLE = "the name before Roboflow's .rf."
_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]{16,}\.\w+$")
_OF_A_PERSON = re.compile(
    r"(patient|speaker|participant|person|user|customer|client|author|writer)(id|no|nr|number|name)?|subjectid|group"
)


class Grouping(NamedTuple):
    title: str
    names: Sequence[str]
    """Of each sample's group. Empty for a sample that is in none."""
    is_guess: bool = False
    """For a column that was taken by its name, and may mean something else."""

    def of(self, samples: Indices) -> "Grouping":
        return self._replace(names=[self.names[sample] for sample in samples.tolist()])

    def repeats(self) -> bool:
        named = list(filter(None, self.names))
        return len(set(named)) < len(named)


class Groups(NamedTuple):
    """Leads from a sample's hash to a number that stands for its group."""

    hashes: Indices
    """Sorted."""
    numbers: Seeds

    def of(self, hashes: Indices) -> Seeds:
        return self.numbers[np.searchsorted(self.hashes, hashes)]


def names_a_person(column: str) -> bool:
    return bool(_OF_A_PERSON.fullmatch(simplified(column)))


def group_name(written: str) -> str:
    """In one spelling, since P12 and p12 on two sides of a split would leak."""
    return clean_cell(written).casefold().removesuffix(".0")


def by_pattern(paths: Sequence[str], pattern: str) -> Grouping:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"data.group_pattern: {pattern} is not a regular expression ({error}).") from None
    matches = (compiled.search(path if "/" in pattern else path.rpartition("/")[2]) for path in paths)
    found = ((match and match[min(compiled.groups, 1)]) or "" for match in matches)
    return Grouping("data.group_pattern", list(map(group_name, found)))


def by_folder(paths: Sequence[str], not_groups: set[str]) -> Grouping:
    """By its name alone, so that cat/anna and dog/anna are one group."""
    folders = (PurePosixPath(path).parent.name for path in paths)
    return Grouping("sub-folder", ["" if name.lower() in not_groups else group_name(name) for name in folders])


def by_file(paths: Sequence[str], place: str) -> Grouping:
    listed = read_by_path(local_path(place, "data.group_file"), "data.group_file", "group")
    paths = list(map(spelling, paths))
    if unmatched := listed.keys() - set(paths):
        terminal.warn(
            f"data.group_file: {len(unmatched):,} of its {len(listed):,} paths name no sample, and so group nothing: "
            f"{listing(sorted(unmatched), most=3)}. Paths start from data.root. If those files are gone, all is well."
        )
    return Grouping("data.group_file", [group_name(listed.get(path, "")) for path in paths])


def roboflow_copies(paths: Sequence[str], find_labels: Callable[[], Sequence[object]]) -> Grouping:
    """Copies have the labels of their photo, and other classes may have other photos of that name, such as 1.jpg."""
    names = [match[1] if ".rf." in path and (match := _ROBOFLOW_COPY.search(path)) else "" for path in paths]
    if any(names) and (labels := find_labels()):
        names = [name and f"{name} {label}" for name, label in zip(names, labels, strict=True)]
    return Grouping(ROBOFLOW_TITLE, names)


def units_of(seed: int, contents: Indices, groupings: Sequence[Grouping]) -> Seeds:
    """A hash that the samples of a group share. It comes from the group's name, or without one from the content.

    Groups that share a sample take the highest of their hashes, so none moves from training to validation.
    """
    hashes = spread(seed, contents)
    if not groupings:
        return hashes
    partitions = [np.unique(contents, return_inverse=True)[1]]
    for grouping in groupings:
        # A table that has been through pandas may spell 12 as 12.0.
        spelled = [re.sub(r"^(\d+)\.0$", r"\1", name) for name in grouping.names]
        names, group_of = np.unique(spelled, return_inverse=True)
        digests = b"".join(hashlib.sha256(name.encode(errors="replace")).digest()[:8] for name in names)
        is_grouped = (names != "")[group_of]
        hashes = np.where(is_grouped, spread(seed, np.frombuffer(digests, "<u8"))[group_of], hashes)
        partitions.append(np.where(is_grouped, group_of, len(names) + np.arange(len(contents))))
    while True:
        before = hashes
        for sets in partitions:
            highest = np.zeros(sets.max() + 1, np.uint64)
            np.maximum.at(highest, sets, hashes)
            hashes = highest[sets]
        if (before == hashes).all():
            return hashes


def confined_classes(grouping: Grouping, memberships: Indices, fewest: float) -> Indices:
    """Those with at least `fewest` samples, all of which are in one group. They could not both train and validate."""
    names, group_of = np.unique(grouping.names, return_inverse=True)
    samples, classes = memberships.T
    pairs = np.unique(np.stack([classes, group_of[samples]], 1), axis=0)
    alone = pairs[(np.bincount(pairs[:, 0])[pairs[:, 0]] == 1) & (names[pairs[:, 1]] != ""), 0]
    return alone[np.bincount(classes)[alone] >= fewest]

"""Divides a set's samples into splits, so that nothing which is scored has been trained on."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from trainkit.data.grouping import (
    ROBOFLOW_TITLE,
    Grouping,
    Groups,
    by_file,
    by_folder,
    by_pattern,
    confined_classes,
    names_a_person,
    units_of,
)
from trainkit.data.holdout import Holdout, SplitBy
from trainkit.data.info import DataInfo
from trainkit.data.split import Flags, Indices, checksum
from trainkit.data.splits import NO_SPLIT, SPLIT_NAMES, SPLITS, TRAIN, VAL, Membership
from trainkit.foundations import terminal
from trainkit.foundations.arguments import BelowOne, Count, PositiveInt
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.seeds import derive

_ENOUGH_FOR_AN_EVEN_SPLIT = 50


@dataclass(frozen=True)
class Undivided:
    """What decides each sample's split."""

    given: NDArray[np.int8]
    """The split that it came with."""
    is_usable: Flags
    contents: Indices
    """A hash of each."""
    name: Callable[[int], str]
    find_classes: Callable[[], Membership] | None = None
    """Called only where they are needed, since they take much memory."""
    groupings: Sequence[Grouping] = ()
    """Those that the storage gives."""

    @functools.cached_property
    def classes(self) -> Membership:
        """Samples without classes are all of one, which has no name."""
        return self.find_classes() if self.find_classes else Membership.of([], np.zeros(len(self.given), np.int64))

    def classes_of(self, chosen: Indices) -> Membership:
        names, pairs, strata = self.classes
        if len(chosen) < len(strata):
            pairs = pairs[np.isin(pairs[:, 0], chosen)]
            pairs[:, 0] = np.searchsorted(chosen, pairs[:, 0])
        return Membership(names, pairs, strata[chosen])


@dataclass(kw_only=True)
class Division:
    """
    Args:
        val_fraction: The share of the samples that is held out if the data has no validation split. 0 holds out none.
        split_seed: The seed that chooses the validation samples. It is separate from `seed`, so that runs can be
            compared.
        split_by: How the validation samples are chosen. `stratified` holds out `val_fraction` of each class, and adding
            a sample moves at most one other. With `content` no other sample moves, but the shares are right only on
            average. Both go by a hash of the content. With `position`, any change to the files draws a new split.
        fold: The fold to validate on, counted from 0. With `all`, the model trains on every fold.
        folds: The number of folds for cross-validation. They are cut from the training and validation samples together.
        group_by: Which samples stay together in one split. `auto` groups by Roboflow's file names, and by a column that
            repeats within the first 20,000 rows and whose name ends in id or names a person, session or recording.
            `folder` also groups by each image's sub-folder, and `none` turns this off.
        group_pattern: A regular expression. Files stay in one split if its first group, or else its whole match, is the
            same in their names. With a slash, it is searched in the path.
        group_file: A CSV file with the columns `path` and `group`, as `trainkit audit --groups` writes it.
        keep_copies: Also train on copies of validation and test samples, and on other samples of their groups.
    """

    saved_info: DataInfo | None = None
    seen: Indices | None = None
    """The hashes of what the model has already been trained on."""

    val_fraction: BelowOne = 0.2
    split_seed: Count = 0
    split_by: SplitBy = "stratified"
    fold: Count | Literal["all"] | None = None
    folds: PositiveInt | None = None
    group_by: Literal["auto", "folder", "none"] = "auto"
    group_pattern: str | None = None
    group_file: str | None = None
    keep_copies: bool = False

    groups: Groups | None = field(default=None, init=False)
    """Set by `divide`, if there are any."""

    def holdout(self) -> Holdout:
        return Holdout(self.val_fraction, self.split_seed, self.fold, self.folds, self.split_by)

    def divide(self, samples: Undivided) -> tuple[dict[str, Indices], str]:
        """The samples of each split, and the fingerprint of the whole set."""
        fingerprint = checksum(np.sort(samples.contents[samples.is_usable]))
        splits = np.where(samples.is_usable, np.maximum(samples.given, TRAIN), NO_SPLIT).astype(np.int8)
        if self.folds:
            splits[splits == VAL] = TRAIN
        groupings = self._groupings(samples)
        if not self.keep_copies:
            self._leave_out_copies(
                samples, splits, [one for one in groupings if _parts_the_splits(one, samples, splits)]
            )
        pooled = np.flatnonzero(splits == TRAIN)
        if self.saved_info and self.saved_info.fingerprint != fingerprint and (samples.given == NO_SPLIT).all():
            splits[pooled[self._unseen(samples.contents[pooled], [one.of(pooled) for one in groupings])]] = VAL
        elif VAL not in splits and len(pooled) and self.holdout().share:
            groupings = [self._leaving_each_class_two(one, samples, pooled) for one in groupings]
            groupings = [one for one in groupings if any(one.names)]
            splits[pooled[self._drawn(samples, pooled, [one.of(pooled) for one in groupings])]] = VAL
        if groupings:
            order = np.argsort(samples.contents)
            self.groups = Groups(samples.contents[order], units_of(0, samples.contents, groupings)[order])
        for grouping in () if self.saved_info else groupings:
            _describe(grouping, splits)
        return {name: np.flatnonzero(splits == n) for n, name in enumerate(SPLITS) if n in splits}, fingerprint

    def _groupings(self, samples: Undivided) -> list[Grouping]:
        asked = []
        if self.group_by == "folder" or self.group_pattern or self.group_file:
            paths = list(map(samples.name, range(len(samples.given))))
            if self.group_by == "folder":
                asked.append(by_folder(paths, {*SPLIT_NAMES, *map(str.lower, samples.classes.names)}))
            if self.group_pattern:
                asked.append(by_pattern(paths, self.group_pattern))
            if self.group_file:
                asked.append(by_file(paths, self.group_file))
            for grouping in () if self.saved_info else asked:
                if not any(grouping.names):
                    raise UsageError(
                        f"No sample, such as {paths[0]}, gets a group by {grouping.title}. Check that key."
                    )
        return [one for one in (*samples.groupings, *asked) if (one.repeats() if one.is_guess else any(one.names))]

    def _leave_out_copies(self, samples: Undivided, splits: NDArray[np.int8], groupings: Sequence[Grouping]) -> None:
        is_copy = _like_scored_samples(samples, splits, groupings)
        splits[is_copy] = NO_SPLIT
        if self.saved_info or not is_copy.any():
            return
        titles = listing(one.title for one in groupings)
        what = f"copies of validation or test samples{f', or in a group with one (by {titles})' * bool(groupings)}"
        if (lost := _lost_classes(samples, is_copy, splits == TRAIN)) or TRAIN not in splits:
            names = samples.classes.names
            of_class = f" of the class {listing(names[number] for number in lost)}" if names else ""
            raise UsageError(
                f"All training samples{of_class} are {what}, so the scores would mean nothing. "
                "Keep each in one split; `trainkit check data.keep_copies=true` lists the copies."
            )
        terminal.say(
            f"Left out of training: {is_copy.sum():,} sample(s) that are {what}, such as "
            f"{samples.name(int(is_copy.argmax()))}."
            + " If the splits are meant to share groups, set data.group_by=none."
            * any(one.is_guess for one in groupings)
        )

    def _unseen(self, contents: Indices, groupings: Sequence[Grouping]) -> Flags:
        """Of a trained model's other data."""
        if self.seen is None:
            terminal.warn(
                f"These samples differ from the run's, and its weights do not record what they were trained on. So "
                f"all {len(contents):,} are evaluated. If the model was trained on some, the scores are too high."
            )
            return np.ones(len(contents), bool)
        units = units_of(0, contents, groupings)
        is_seen = np.isin(units, units[np.isin(contents, self.seen)])
        if is_seen.all():
            raise UsageError("The model was trained on all these samples, or on their groups. Give it others.")
        if is_seen.any():
            group = ", or on their groups" * bool(groupings)
            terminal.say(
                f"Left out: {is_seen.sum():,} of {len(units):,} samples. The model was trained on them{group}."
            )
        return ~is_seen

    def _leaving_each_class_two(self, grouping: Grouping, samples: Undivided, pooled: Indices) -> Grouping:
        """A guess gives way where it would keep a class from training or from validating."""
        if not grouping.is_guess:
            return grouping
        names, pairs, _ = samples.classes_of(pooled)
        confined = confined_classes(grouping.of(pooled), pairs, max(0.5 / self.holdout().share, 2))
        freed = set(pooled[pairs[np.isin(pairs[:, 1], confined), 0]].tolist())
        if len(freed) == len(pooled) and not self.saved_info:
            terminal.say(f"Not grouped by {grouping.title}, since all samples{' of a class' * bool(names)} share one.")
        elif freed and not self.saved_info:
            terminal.warn(
                f"All samples of the class {listing(names[number] for number in confined)} share one {grouping.title}. "
                "They are divided all the same, so that class's score is too high. Add samples from others."
            )
        return grouping._replace(names=["" if n in freed else name for n, name in enumerate(grouping.names)])

    def _drawn(self, samples: Undivided, pooled: Indices, groupings: Sequence[Grouping]) -> Flags:
        holdout, classes, contents = self.holdout(), samples.classes_of(pooled), samples.contents[pooled]
        units = units_of(derive(self.split_seed), contents, groupings)
        if groupings and (count := len(np.unique(units))) < (self.folds or 2):
            raise UsageError(
                f"{count} group(s) by {listing(one.title for one in groupings)} are too few to split. Groups that "
                "share a sample count as one. Check data.folds, data.group_by and data.group_column."
            )
        is_seen = np.isin(contents, () if self.seen is None else self.seen)
        if self.split_by == "position":
            is_one_column = len(groupings) == 1 and all(groupings[0].names)
            together = np.array(groupings[0].names) if is_one_column else units if groupings else None
            held = holdout.by_position(classes.strata, together) & ~is_seen
        else:
            held = holdout.by_hash(units, classes.pairs, is_seen)
        if not self.saved_info:
            fix = "Another data.split_seed may help."
            if is_seen.any():
                fix = "Only samples that the model has never been trained on can validate, so add some."
            elif groupings:
                titles = listing(one.title for one in groupings)
                fix = f"The {count:,} groups by {titles} stay whole. Add more, or choose smaller ones to group by."
            _point_out_uneven_split(held, holdout.share, classes, fix)
        return held


def _like_scored_samples(samples: Undivided, splits: NDArray[np.int8], groupings: Sequence[Grouping]) -> Flags:
    """The training samples that are copies of validation or test samples, or in a group with one."""
    if not (is_scored := splits > TRAIN).any():
        return is_scored
    units = units_of(0, samples.contents, groupings)
    # A table of the hashes' top bits rules out most samples, which saves sorting millions of them.
    top_bits = (units >> 44).astype(np.int32)
    found: Flags = (splits == TRAIN) & np.isin(top_bits, top_bits[is_scored], kind="table")
    found[found] = np.isin(units[found], units[is_scored])
    return found


def _lost_classes(samples: Undivided, is_left_out: Flags, trains: Flags) -> list[int]:
    members, classes = samples.classes.pairs.T
    return np.setdiff1d(classes[is_left_out[members]], classes[trains[members]]).tolist()


def _parts_the_splits(grouping: Grouping, samples: Undivided, splits: NDArray[np.int8]) -> bool:
    """Whether a group that the data's own splits share is left out of training."""
    if not grouping.is_guess:
        return True
    within = (grouping.of(np.flatnonzero(splits == split)).repeats() for split in range(len(SPLITS)))
    if not (names_a_person(grouping.title) or any(within)):
        return False  # it numbers the rows of each split
    is_left_out = _like_scored_samples(samples, splits, [grouping])
    trains = (splits == TRAIN) & ~is_left_out
    # Splits that share most of their groups, as those by date do, were made so on purpose.
    return bool(is_left_out.sum() <= trains.sum()) and not _lost_classes(samples, is_left_out, trains)


def _describe(grouping: Grouping, splits: NDArray[np.int8]) -> None:
    names = np.array(grouping.names)
    is_grouped = (names != "") & (splits != NO_SPLIT)
    if shared := np.isin(names[is_grouped & (splits > TRAIN)], names[splits == TRAIN]).sum():
        terminal.warn(
            f"{shared:,} validation or test sample(s) share their {grouping.title} with training samples, as the "
            f"data's own splits put them so. The scores may be too high. Give each {grouping.title} one split."
        )
    elif (count := len(set(names[is_grouped]))) < is_grouped.sum():
        is_unasked = grouping.is_guess or grouping.title == ROBOFLOW_TITLE
        terminal.say(
            f"Grouped by {grouping.title}: {is_grouped.sum():,} samples in {count:,} groups, each within one split."
            + " To turn that off, set data.group_by=none." * is_unasked
        )


def _point_out_uneven_split(held: Flags, wanted_share: float, classes: Membership, fix: str) -> None:
    members, numbers = classes.pairs.T
    absent = np.setdiff1d(np.flatnonzero(np.bincount(numbers)), numbers[held[members]])
    if not held.any():
        terminal.warn(f"Nothing is held out for validation, as no class has a sample or a group to spare. {fix}")
    elif len(held) >= _ENOUGH_FOR_AN_EVEN_SPLIT and not wanted_share / 3 <= held.mean() <= wanted_share * 2:
        terminal.warn(f"{held.mean():.0%} of the samples are held out, where {wanted_share:.0%} were asked for. {fix}")
    elif len(absent) and classes.names:
        names = listing(classes.names[number] for number in absent)
        terminal.say(f"No validation sample is of the class {names}, which has none to spare.")

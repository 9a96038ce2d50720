"""The one label encoder: from the labels of any storage to class names, and to a target for each sample."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data import label_checks
from trainkit.data.columns.class_label import ClassLabel, Label, flagged, is_flags
from trainkit.data.info import DataInfo
from trainkit.data.spelling import composed
from trainkit.data.split import Flags
from trainkit.data.splits import TEST
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing, nearest


class Labels(NamedTuple):
    """Labels are few, so a sample holds only the number of its own, and all work is done on the distinct ones."""

    distinct: list[Label | None]
    """None stands for a label that is absent or hidden."""
    numbers: NDArray[Any]

    @staticmethod
    def of(labels: Iterable[Sequence[str] | None]) -> "Labels":
        distinct: dict[Label | None, int] = {}
        numbers = [distinct.setdefault(None if label is None else tuple(label), len(distinct)) for label in labels]
        return Labels(list(distinct), np.array(numbers, np.int32))

    def leave_out_unlabelled(self, is_usable: Flags, given: NDArray[np.int8]) -> list[int]:
        """Changes `is_usable`. Returns those samples, except in a test split whose labels are all hidden."""
        has_label = np.array([label is not None for label in self.distinct], bool)[self.numbers]
        is_test = given == TEST
        if is_test.any() and not has_label[is_test].any():
            terminal.say("Passed over the test split, which has no labels.")
            is_usable &= ~is_test
        unlabelled = np.flatnonzero(is_usable & ~has_label)
        is_usable[unlabelled] = False
        return unlabelled.tolist()


def labels_in(facts: Mapping[str, Any], numbers: NDArray[Any]) -> Labels:
    """From what the cache holds, in which the distinct `labels` are JSON."""
    return Labels([None if label is None else tuple(label) for label in facts["labels"]], numbers)


class JoinedLabels:
    """Those of many shards, numbered alike. Each shard's own are dropped at once, as they repeat the others'."""

    def __init__(self) -> None:
        self._distinct: dict[Label | None, int] = {}
        self._numbers: list[NDArray[Any]] = []

    def add(self, part: Labels) -> None:
        renumbering = [self._distinct.setdefault(label, len(self._distinct)) for label in part.distinct]
        self._numbers.append(np.array(renumbering, np.int32)[part.numbers])

    def whole(self) -> Labels:
        return Labels(list(self._distinct), np.concatenate(self._numbers))


class Encoded(NamedTuple):
    classes: list[str]
    targets: NDArray[Any]
    """For each distinct label: a class number, which is -1 for one that is not used; or a row of flags."""

    @property
    def multi_label(self) -> bool:
        return self.targets.ndim > 1


@dataclass(frozen=True)
class LabelEncoder:
    column: ClassLabel
    given: Sequence[object] | None
    """`data.classes`."""
    saved_info: DataInfo | None
    """Of a trained model, whose classes the data must follow."""
    continued: DataInfo | None
    """Of the run that is continued, which keeps the classes that it began with."""
    place: Callable[[int], str]
    """Names a sample."""
    noun: str
    declared: Sequence[str] = ()
    """The classes that the files name, in their order."""

    def encode(self, labels: Labels, is_usable: Flags, may_train: Flags) -> Encoded:
        examples = _first_with_each(labels.numbers, is_usable)
        used = {number: labels.distinct[number] or () for number in examples}
        are_flags = self._are_flags(used, examples)
        names = self._names(used, are_flags)
        trained = {name for number in _first_with_each(labels.numbers, is_usable & may_train) for name in names[number]}
        earlier = self.saved_info or self.continued
        if not (earlier and earlier.classes and (self.saved_info or trained <= set(earlier.classes))):
            earlier = None
        has_several = any(len(label) != 1 for label in names.values())
        multi_label = earlier.multi_label if earlier else bool(self.column.multi_label or has_several or are_flags)
        if has_several and not multi_label:
            raise UsageError(f"Some of these {self.noun} have several labels or none, but the model gives exactly one.")
        places = {name: sample for number, sample in reversed(examples.items()) for name in names[number]}
        if not (earlier or self.given or self.declared or self.column.verbatim):
            in_order = {name: self.place(places[name]) for name in sorted(places, key=places.__getitem__)}
            label_checks.check_classes(in_order, int(is_usable.sum()), multi_label, self.column, self.noun)
        classes = list(earlier.classes or ()) if earlier else self._classes(trained, multi_label)
        for name in sorted(places.keys() - set(classes), key=places.__getitem__)[:1]:
            guess = f" Did you mean {match!r}?" if (match := nearest(name, classes)) else ""
            raise UsageError(
                f"{self.place(places[name])} is of the class {name!r}, which is not among the training classes "
                f"({listing(classes)}).{guess} Correct or remove it."
            )
        return Encoded(classes, _targets(names, len(labels.distinct), classes, multi_label))

    def _classes(self, trained: set[str], multi_label: bool) -> list[str]:
        classes = self._given_names() or list(self.declared) or _in_order(trained)
        if len(set(classes)) < len(classes):
            raise UsageError("data.classes names a class twice.")
        if len(classes) < (1 if multi_label else 2):
            raise UsageError(
                f"The training {self.noun} have {len(classes)} class(es): {listing(classes) or 'none'}. "
                "Training needs at least two. Check data.root, and a table's data.label_column."
            )
        return classes

    def _given_names(self) -> list[str]:
        return [composed(str(name)) for name in self.given or ()]

    def _names(self, labels: dict[int, Label], are_flags: bool) -> dict[int, Label]:
        """The class names in each label. Only the whole column tells what flags, numbers and spaces mean."""
        given = self._given_names()
        names = {number: flagged(label) if are_flags else tuple(sorted(set(label))) for number, label in labels.items()}
        found = {name for label in names.values() for name in label}
        if are_flags or (not found <= set(given) and all(name.isdecimal() for name in found)):
            by_place = {name: given[int(name)] for name in found if len(name) < 10 and int(name) < len(given)}
            return {number: tuple(by_place.get(name, name) for name in label) for number, label in names.items()}
        if self._spaces_part_labels(names.values(), found):
            return {number: tuple(sorted(set(" ".join(label).split()))) for number, label in names.items()}
        return names

    def _are_flags(self, labels: dict[int, Label], examples: dict[int, int]) -> bool:
        """`[0, 1]` may be two class numbers. A longer row repeats a value, and so cannot be."""
        filled = {number: label for number, label in labels.items() if label}
        length = next((len(label) for label in filled.values() if is_flags(label) and len(label) > 2), 2)
        odd = [number for number, label in filled.items() if not is_flags(label) or len(label) != length]
        if not filled or (odd and length == 2):
            return False
        if odd:
            raise UsageError(
                f"{self.place(examples[odd[0]])}: the label is not {length} zeros and ones, as others are. "
                "Correct it. For a tag for each word, use experiment=ner."
            )
        if self.given and len(self.given) != length:
            raise UsageError(f"Each label has {length} zeros and ones, but data.classes names {len(self.given)}.")
        if not self.given:
            terminal.say(f"Each label has a 0 or 1 for {length} classes. data.classes can name them, in order.")
        return True

    def _spaces_part_labels(self, labels: Iterable[Label], found: set[str]) -> bool:
        """They may, where samples can have several labels and nothing else gives any of them two."""
        earlier = self.saved_info or self.continued
        stated = {*self._given_names(), *self.declared, *((earlier and earlier.classes) or ())}
        phrases = sorted(name for name in found - stated if " " in name)
        is_open = self.column.multi_label and not (self.column.separator or self.column.verbatim)
        if not (is_open and phrases) or isinstance(self.column.given, list | tuple) or max(map(len, labels)) > 1:
            return False
        if set(phrases) <= set(label_checks.joined_tags(found | stated, " ")):
            terminal.say(f"Labels such as {phrases[0]!r} are split at their spaces.")
            return True
        words = [word for name in found for word in name.split()]
        if len(set(words)) < len(words):
            raise UsageError(
                f"Is {phrases[0]!r} one label or several? For several, set data.label_separator=' '; "
                "for one, data.label_separator=';'."
            )
        return False


def point_out_untrained(classes: Sequence[str], counts: Sequence[int]) -> None:
    if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
        terminal.warn(f"No training sample is of the class {listing(absent)}.")


def _in_order(names: Iterable[str]) -> list[str]:
    """Numbers keep their order, so that the label 10 is class 10, and not class 2."""
    names = sorted(names)
    return sorted(names, key=int) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else names


def _first_with_each(numbers: NDArray[Any], is_counted: Flags) -> dict[int, int]:
    """For each label number among the counted samples, the first sample that has it, in their order."""
    firsts = np.full(int(numbers.max(initial=-1)) + 1, -1)
    samples = np.flatnonzero(is_counted)[::-1]
    firsts[numbers[samples]] = samples  # the last assignment stays
    return {int(numbers[sample]): sample for sample in sorted(firsts[firsts >= 0].tolist())}


def _targets(names: dict[int, Label], count: int, classes: list[str], multi_label: bool) -> NDArray[Any]:
    numbers = {name: number for number, name in enumerate(classes)}
    targets = np.zeros((count, len(classes)), bool) if multi_label else np.full(count, -1, np.int64)
    for place, label in names.items():
        if multi_label:
            targets[place, [numbers[name] for name in label]] = True
        else:
            targets[place] = numbers[label[0]]
    return targets

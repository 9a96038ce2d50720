"""Today's data, for a model that has been trained before."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainkit.data.bundle import Data
from trainkit.data.info import DataInfo
from trainkit.data.sample_record import SampleRecord, without_seen
from trainkit.data.split import Indices
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError

DRAW_KEYS = ("split_by", "split_seed", "val_fraction", "folds", "fold", "group_by", "group_pattern", "keep_copies")
"""They decide which samples are held out."""
_SPLIT_KEYS = (*DRAW_KEYS, "group_column")
_TOO_HIGH = "Any sample that it trained on may now validate, and make the scores too high."
_UNSEEN = "Judge the model on a val/ folder of images that it has never seen."


@dataclass(frozen=True)
class UsedData:
    section: Mapping[str, Any]
    """The config's `data`."""
    info: DataInfo

    @property
    def holds_out(self) -> bool:
        return not self.info.has_own_val and bool(self.section.get("val_fraction") or self.section.get("folds"))

    @property
    def splits_by_position(self) -> bool:
        return self.section.get("split_by", "position") == "position"


def with_record(data: Data, seen: Indices | None) -> Data:
    """For training: without validation and test samples that the model has `seen`, and with the record of the rest."""
    for name in "val", "test":
        split, count = without_seen(getattr(data, name), seen)
        setattr(data, name, split)
        if count:
            say = terminal.warn if split is None else terminal.say
            say(f"Left out: {'all ' * (split is None)}{count:,} {name} sample(s), which init_from was trained on.")
    data.info = dataclasses.replace(data.info, samples=SampleRecord.of(data.splits(), seen))
    return data


def compare(earlier: UsedData, now: UsedData) -> None:
    if not earlier.info.samples and now.holds_out and _may_share_samples(earlier, now):
        _judge_split(earlier, now)
    if earlier.info.excluded and not now.info.excluded and _may_share_samples(earlier, now):
        terminal.warn("init_from left out the samples in its data.exclude, and this run takes them. Set that key too.")
    before, after = (one.info.preprocessing and one.info.preprocessing.pixel_range for one in (earlier, now))
    if isinstance(before, tuple) and isinstance(after, tuple) and before != after:
        low, high = before
        terminal.warn(f"init_from saw pixels on another scale. To keep it, set 'data.pixel_range=[{low!r},{high!r}]'.")


def _may_share_samples(earlier: UsedData, now: UsedData) -> bool:
    if not (earlier.info.fingerprint and now.info.fingerprint):  # a standard set, which its name identifies
        return earlier.section.get("_target_") == now.section.get("_target_")
    if earlier.info.fingerprint == now.info.fingerprint or earlier.section.get("root") == now.section.get("root"):
        return True
    # A set that was copied and has grown keeps only its class names.
    before, after = (set(one.info.classes or ()) for one in (earlier, now))
    return 2 * len(before & after) > min(len(before), len(after))


def _judge_split(earlier: UsedData, now: UsedData) -> None:
    """For weights that have no record of their samples. Only the same draw is safe then."""
    shared_keys = [key for key in _SPLIT_KEYS if key in earlier.section and key in now.section]
    changed = {key: earlier.section[key] for key in shared_keys if earlier.section[key] != now.section[key]}
    if "val_fraction" in changed and _fraction_is_harmless(earlier, now):
        del changed["val_fraction"]
    changed.pop("keep_copies", None)
    if earlier.info.has_own_val:
        terminal.warn(
            f"init_from had a validation split of its own, and now one is held out instead. {_TOO_HIGH} {_UNSEEN}"
        )
    elif earlier.splits_by_position and earlier.info.fingerprint != now.info.fingerprint:
        terminal.warn(
            "The files have changed since init_from divided them with data.split_by=position, so this run has drawn "
            f"a new split. {_TOO_HIGH} {_UNSEEN}"
        )
    elif changed:
        settings = " ".join(f"data.{key}={'null' if value is None else value}" for key, value in changed.items())
        raise UsageError(
            f"init_from divided its data differently, and does not record its samples. {_TOO_HIGH}\n"
            f"For the same split, add {settings}."
        )


def _fraction_is_harmless(earlier: UsedData, now: UsedData) -> bool:
    """A smaller share is part of the larger one, unless a table's groups are dealt by position."""
    if earlier.section.get("folds"):  # folds take the fraction's place
        return True
    deals_groups = earlier.splits_by_position and "group_column" in earlier.section
    return now.section["val_fraction"] < earlier.section["val_fraction"] and not deals_groups

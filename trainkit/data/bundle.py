"""`Data`: the splits of a data set, and how they are batched."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset

from trainkit.data.dataset import Collate, DatasetSplit, class_names
from trainkit.data.exclusion import without_excluded
from trainkit.data.grouping import Groups
from trainkit.data.info import DataInfo
from trainkit.data.inputs.base import Input
from trainkit.data.inputs.images import Images
from trainkit.data.split import Split
from trainkit.data.stream import Stream
from trainkit.foundations.arguments import Count, PositiveInt, check_fields
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group


@dataclass(kw_only=True)
class Batching:
    """Options that every data source has.

    Args:
        batch_size: The global batch size: the samples in one optimizer step, over all processes and micro-batches.
        workers: The number of loader processes for each rank, where 0 reads in the training process. `auto` takes the
            cores that training leaves free, and is the default for image and audio files. It starts none without
            `fork`, and needs 250 MB of shared memory for each.
        drop_last: Leave out the last batch of an epoch if it is short.
        shuffle: Shuffle the training samples for each epoch.
        balance: Sample every class equally often. An epoch keeps its length.
        repeats: Repeated augmentation: put this many differently augmented copies of each sample in a batch. An epoch
            keeps its length.
        sampler: A weight for each training sample, as a list, a .npy file, or a table with `path` and `weight`. It may
            also be a function of (seed, epoch), and optionally of `size` and `labels`, that returns an epoch's indices
            or float weights. It must depend only on those arguments, and give epochs of equal length.
        views: Give the task this many augmented views of each training input, as N×views×….
        exclude: A CSV file whose `path` column names samples to leave out, as `trainkit audit` writes it.
    """

    batch_size: PositiveInt = 64
    workers: Count | Literal["auto"] = 0
    drop_last: bool = False
    shuffle: bool = True
    balance: bool = False
    repeats: PositiveInt = 1
    sampler: Any = None
    views: PositiveInt | None = None
    exclude: str | None = None


@dataclass
class Data(Batching):
    """The training, validation and test sets. Each is a `Dataset`, an `IterableDataset` or None.

    Args:
        classes: Class names in index order. By default, the training set's `classes`.
        collate: A function that makes a batch from a list of samples. By default, torch's.
        self_sharded: Set it if your streams already give each rank and worker its own samples.
        input: A `trainkit.Input`, with which `predict` and `export` get the model's input. By default, they take
            tensors.
    """

    train: Any
    val: Any = None
    test: Any = None
    _: KW_ONLY
    classes: Sequence[str] | None = None
    collate: Collate | None = None
    self_sharded: bool = False
    info: DataInfo = field(default_factory=DataInfo)
    input: Input | None = None
    groups: Groups | None = None

    def __post_init__(self) -> None:
        check_fields(self, "data")
        if not isinstance(self.input, Input | None):
            raise UsageError(f"data.input must be a trainkit.Input, not {type(self.input).__name__}.")
        classes = self.classes or self.info.classes or class_names(self.train)
        self.train, self.val, self.test = map(self._wrap, ("train", "val", "test"))
        if self.exclude:
            remaining, excluded = without_excluded(self.splits(), self.exclude)
            vars(self).update(remaining)
            self.info = dataclasses.replace(self.info, excluded=excluded)
            self.exclude = None  # so that a copy does not read it again
        self.info = dataclasses.replace(self.info, classes=list(classes) if classes else None)
        if self.input is None and self.info.preprocessing:
            self.input = Images(self.info.preprocessing, self.info.input_shape)
        is_indexed = isinstance(self.train, Split)
        if classes and is_indexed and (counts := self.train.class_counts(len(classes))):
            if len(counts) > len(classes):
                raise UsageError(
                    f"data.train has the label {len(counts) - 1}, but {len(classes)} classes. "
                    "Labels count from 0; correct them or data.classes."
                )
            self.info = dataclasses.replace(self.info, class_counts=counts)
        if self.info.target_names and is_indexed and (inventory := self.train.inventory()):
            self.info = self.info.with_spread_of(inventory.targets)
        if self.balance and self.train is not None and not (is_indexed and self.train.labels() is not None):
            raise UsageError("data.balance needs one class per sample (a Dataset gives them as `targets`).")
        if self.repeats > 1 and not self.shuffle:
            raise UsageError("data.repeats needs data.shuffle: every epoch would take only the first samples.")
        if isinstance(self.train, Stream) and (self.repeats > 1 or not self.shuffle):
            raise UsageError("A stream sets its own order, so data.repeats and data.shuffle cannot be changed.")
        if isinstance(self.train, Stream) and (self.sampler is not None or self.views):
            raise UsageError("A stream's samples cannot be picked or read twice: drop data.sampler and data.views.")
        if self.sampler is not None and (self.balance or self.repeats > 1):
            raise UsageError("data.sampler chooses the samples by itself: drop data.balance and data.repeats.")

    def splits(self) -> dict[str, Split | Stream]:
        named = {"train": self.train, "val": self.val, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}

    def groups_in(self, split: str) -> NDArray[Any] | None:
        """For each sample, a number that it shares with its group and its copies. None if all are independent."""
        samples = self.splits()[split]
        hashes = samples.hashes() if isinstance(samples, Split) else None
        return self.groups.of(hashes) if self.groups and hashes is not None else hashes

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a step to mean the same samples."""
        sizes = {name: len(split) for name, split in self.splits().items() if isinstance(split, Split)}
        order = {name: getattr(self, name) for name in ("batch_size", "drop_last", "shuffle", "balance", "repeats")}
        contents = {name: split.fingerprint() for name, split in self.splits().items()}
        identity: dict[str, Any] = {
            "order": {**order, "classes": self.info.classes},
            "sizes": sizes,
            "contents": contents,
            "tables": {name: getattr(split, "tables", None) for name, split in self.splits().items()},
        }
        for split in self.splits().values():
            if isinstance(split, Split) and split.sharding:  # so that a change can be named
                identity.setdefault("shards", {}).update(split.sharding.fingerprints())
        return identity

    def _wrap(self, name: str) -> Split | Stream | None:
        source = getattr(self, name)
        if source is None or isinstance(source, Split | Stream):
            return source
        if isinstance(source, DataLoader):
            raise UsageError(f"data.{name} is a DataLoader. Pass its `.dataset`: trainkit makes the batches.")
        if isinstance(source, IterableDataset):
            return Stream(source, self.collate, self.self_sharded)
        if not (hasattr(source, "__getitem__") and hasattr(source, "__len__")) or isinstance(source, str | dict):
            raise UsageError(f"data.{name} must be a Dataset or an IterableDataset, not {source!r:.80}.")
        if len(source) == 0:
            raise UsageError(f"data.{name} has no samples.")
        return DatasetSplit(source, self.collate)


class Source(ABC):
    """The options of a data set that has too many for a function."""

    @abstractmethod
    def load(self) -> Data: ...

    def load_on(self, group: Group) -> Data:
        """As `load`, where every rank of `group` calls it, so that they can share the work. Collective."""
        return self.load()

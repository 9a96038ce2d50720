"""`data=shards` for images. Past the index, they take the same code as a folder's."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.bundle import Data
from trainkit.data.cache import Cache, open_cache
from trainkit.data.files import pixel_range
from trainkit.data.files.image_source import Side, Undivided
from trainkit.data.files.label_checks import check_examples
from trainkit.data.files.labelled import LabelledSource, classes_of, encode
from trainkit.data.files.node import Node
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.shards.image_index import ImageIndexer, copy_of, first_images
from trainkit.data.shards.image_store import ShardImages
from trainkit.data.shards.index import Index
from trainkit.data.shards.labels import Labels, in_order, point_out_sorted_classes
from trainkit.data.shards.locating import ShardFile
from trainkit.data.shards.options import ShardOptions
from trainkit.data.shards.shard_set import (
    ShardSet,
    agreed_shards,
    describe,
    refuse_other_copies,
    warn_if_fetched_to_validate,
)
from trainkit.data.split import Indices
from trainkit.foundations import pulse, terminal
from trainkit.foundations.errors import UsageError, listing


@dataclass(kw_only=True)
class Shards(ShardOptions, LabelledSource):
    """Images in WebDataset's tar files or Hugging Face's Parquet files, on disk or in an object store.

    Args:
        image_column: The column, or in a tar the extension, of the image. Needed where a sample has several.
        label_column: The column, extension or key in the sample's JSON that holds the label. By default, cls or label.
        require_classes: With false, shards without labels are taken too.
    """

    image_column: str | None = None
    label_column: str | None = None
    require_classes: bool | None = None

    def load(self) -> Data:
        self.check_options()
        node = Node(self._group, Path(self.root).expanduser())
        files = agreed_shards(self.root, node)
        cache = open_cache(self.cache_dir, self.cache_limit_gb, self._group)
        self._channels = self.count_channels(first_images(files, self.image_column, cache), self.trained)
        preprocessing = self.preprocessing()
        indexer = ImageIndexer(
            self.image_column,
            self.label_column,
            _decoding_of(preprocessing),
            self.max_pixels,
            self.heic,
            cache,
            math.ceil(node.cores),
        )
        index = Index(cache, self.index_dir, indexer.settings, indexer)
        index.complete(files, node.group)
        found = _Indexed(files, index, cache, self.window)
        shards = found.shards
        refuse_other_copies(shards.fingerprints(), node)
        describe([shards])
        self._refuse_other_content(found)

        extents = found.extents()
        if self.pixel_range == "auto" and not self.trained:
            preprocessing = dataclasses.replace(preprocessing, pixel_range=pixel_range.measured_range(extents))
        data = self._assemble(found, ShardImages(shards, found.samples, preprocessing, self.max_pixels))
        self.report_pixels(preprocessing.pixel_range, extents, found.animated(), self.trained)
        has_val = any(shard.split == "val" for shard in files)
        warn_if_fetched_to_validate(data)
        if data.train and data.info.classes and not data.info.multi_label and not self.known:
            point_out_sorted_classes(data.train.targets, data.train.sharding.bounds, self.window)
        return self.with_input(data, extents, has_val)

    def _refuse_other_content(self, found: "_Indexed") -> None:
        if not any(facts["has_images"] or facts["damage"] for facts in found.facts):
            where = f" in the column {self.image_column}" if self.image_column else ""
            raise UsageError(
                f"The shards in {self.root} have no images{where}. Their columns are {found.columns()}. "
                "Set data.image_column, or for text choose an experiment such as text_classify, sft or char_gpt."
            )

    def _assemble(self, found: "_Indexed", store: ShardImages) -> Data:
        shards = found.shards
        given = np.repeat(np.array([Side.of(shard.split) for shard in shards.files], np.int8), shards.counts)
        is_usable, store.problems = found.readable()
        names, multi_label = found.labels.names(self.classes)
        has_classes = any(names)
        if has_classes:
            has_label = np.array([label is not None for label in names])[found.label_numbers]
            store.problems += _leave_out_unlabelled(is_usable, has_label, given, shards)
        self.judge_problems(store.problems, self.root, leaves_none=not is_usable.any())
        if has_classes:
            classes, targets = self._targets(found, names, multi_label, is_usable, given)
        elif self.require_classes is False:
            classes, targets = [], np.zeros(len(given), np.int8)
        else:
            raise UsageError(
                f"The images in {self.root} have no labels. Their columns are {found.columns()}. "
                "Name one as data.label_column, or put a file such as 1.cls beside 1.jpg."
            )
        images = Undivided(given, is_usable, store.every_checksum(), lambda: classes_of(classes, targets))
        return self.labelled_data(store, images, classes, targets)

    def _targets(
        self,
        found: "_Indexed",
        names: list[list[str] | None],
        multi_label: bool,
        is_usable: NDArray[np.bool_],
        given: NDArray[np.int8],
    ) -> tuple[list[str], NDArray[Any]]:
        """The classes, and each sample's target. Labels are few, so all work is done on them."""
        trains = np.array([self.may_train(split) for split in (None, "train", "val", "test")])[given]
        used = np.flatnonzero(np.bincount(found.label_numbers[is_usable]))
        trained = np.flatnonzero(np.bincount(found.label_numbers[is_usable & trains]))
        labels = [names[number] or [] for number in used]

        def example(label: int) -> str:
            return found.shards.name(found.labels.examples[used[label]])

        declared = list(dict.fromkeys(name for facts in found.facts for name in facts["classes"] or ()))
        if self.checks_labels() and not declared:
            first_with = {name: number for number, label in reversed(list(enumerate(labels))) for name in label}
            examples = {name: example(number) for name, number in reversed(first_with.items())}
            check_examples(examples, int(is_usable.sum()), multi_label, "images")
        trained_names = in_order({name for number in trained for name in names[number] or ()})
        classes = self.class_names(declared or trained_names, multi_label, self.root)
        encoded = encode(labels, example, classes, multi_label)
        table = np.zeros((len(names), *encoded.shape[1:]), bool if multi_label else np.min_scalar_type(-len(classes)))
        table[used] = encoded
        return classes, table[found.label_numbers]


class _Indexed:
    """The index of every shard, read into memory."""

    def __init__(self, files: Sequence[ShardFile], index: Index, cache: Cache, window: int) -> None:
        self.samples: list[NDArray[Any]] = []
        self.facts: list[dict[str, Any]] = []
        self.labels = Labels()
        self._deep_extents = []
        label_numbers = []
        count = 0
        for shard in files:
            pulse.tick()
            samples, own_numbers, extents, facts = index.read(shard, "samples", "labels", "extents", "facts")
            label_numbers.append(self.labels.add(facts.pop("labels"), own_numbers, count))
            self.samples.append(samples)
            self.facts.append(facts)
            self._deep_extents.append(extents)
            count += len(samples)
        self.label_numbers = np.concatenate(label_numbers)
        copies = (copy_of(shard, facts["size"]) for shard, facts in zip(files, self.facts, strict=True))
        self.shards = ShardSet(
            files,
            counts=list(map(len, self.samples)),
            digests=[facts["digest"] for facts in self.facts],
            copies={number: copy for number, copy in enumerate(copies) if copy},
            cache=cache,
            index=index,
            window=window,
        )

    def readable(self) -> tuple[NDArray[np.bool_], list[str]]:
        """Which samples are, and a line for each sample or shard that is not."""
        is_readable = np.ones(len(self.label_numbers), bool)
        lines = []
        for shard, start, facts in zip(self.shards.files, self.shards.starts, self.facts, strict=False):
            if facts["damage"]:
                lines.append(f"{shard.name}: the shard is damaged ({facts['damage']})")
            for row, problem in facts["problems"]:
                is_readable[start + row] = False
                lines.append(f"{shard.name}#{problem}")
        return is_readable, lines

    def extents(self) -> pixel_range.Extents:
        """Those of 8-bit images are blank, and it only matters whether they are the majority."""
        deep = np.concatenate(self._deep_extents)
        readable = len(self.label_numbers) - sum(len(facts["problems"]) for facts in self.facts)
        return np.concatenate([deep, np.zeros(min(readable - len(deep), len(deep) + 1), deep.dtype)])

    def animated(self) -> list[str]:
        named = zip(self.shards.files, self.facts, strict=True)
        return [f"{shard.name}#{name}" for shard, facts in named for name in facts["animated"]]

    def columns(self) -> str:
        return listing(dict.fromkeys(column for facts in self.facts for column in facts["columns"]), most=12) or "none"


def _decoding_of(preprocessing: Preprocessing) -> Preprocessing:
    """Only what decides whether an image can be read, so that one index serves every model."""
    scale: Any = "per_file" if preprocessing.pixel_range == "per_file" else pixel_range.SIXTEEN_BITS
    return Preprocessing(preprocessing.channels, (), (), pixel_range=scale, bands=preprocessing.bands)


def _leave_out_unlabelled(
    is_usable: NDArray[np.bool_], has_label: NDArray[np.bool_], given: NDArray[np.int8], shards: ShardSet
) -> list[str]:
    """Returns a line for each such sample, except in a test set whose labels are all hidden."""
    is_test = given == Side.TEST
    if is_test.any() and not has_label[is_test].any():
        terminal.say("Passed over the test shards, which have no labels.")
        is_usable &= ~is_test
    unlabelled: Indices = np.flatnonzero(is_usable & ~has_label)
    is_usable[unlabelled] = False
    return [f"{shards.name(sample)}: it has no label" for sample in unlabelled.tolist()]

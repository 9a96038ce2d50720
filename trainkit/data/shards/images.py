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
from trainkit.data.columns.class_label import LABEL_NAMES, ClassLabel
from trainkit.data.division import Undivided
from trainkit.data.files.labelled import LabelledSource
from trainkit.data.files.node import Node
from trainkit.data.image import pixel_range
from trainkit.data.labels import JoinedLabels, labels_in
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.readers.locating import ShardFile
from trainkit.data.shards.image_index import ImageIndexer, copy_of, first_images
from trainkit.data.shards.image_store import ShardImages
from trainkit.data.shards.index import Index
from trainkit.data.shards.mixing import point_out_sorted_classes
from trainkit.data.shards.options import ShardOptions
from trainkit.data.shards.shard_set import (
    ShardSet,
    agreed_shards,
    describe,
    refuse_other_copies,
    warn_if_fetched_to_validate,
)
from trainkit.data.splits import Membership, split_numbers
from trainkit.data.table import ColumnUse
from trainkit.foundations import pulse, terminal
from trainkit.foundations.errors import UsageError, listing


@dataclass(kw_only=True)
class Shards(ShardOptions, LabelledSource):
    """Images in WebDataset's tar files or Hugging Face's Parquet files, on disk or in an object store.

    Args:
        image_column: The column of the image, or its extension in a tar. It is needed only if a sample has several.
        label_column: The column, extension or key in the sample's JSON that holds the label. By default, cls or label.
        require_classes: With false, the shards need no labels.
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
            self.label_type(),
            _decoding_of(preprocessing),
            self.max_pixels,
            self.heic,
            cache,
            math.ceil(node.cores),
        )
        index = Index(cache, self.index_dir, indexer.settings, indexer)
        index.complete(files, node.group)
        found = _Indexed(files, index, cache, self)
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
        if data.train and data.info.classes and not data.info.multi_label and not self.saved_info:
            point_out_sorted_classes(data.train.targets, data.train.sharding.bounds, self.window)
        return self.with_input(data, extents, has_val)

    def label_type(self) -> ClassLabel:
        return ClassLabel(
            self.label_column, verbatim=self.verbatim_labels, required=False, usual=(("cls",), *LABEL_NAMES)
        )

    def _refuse_other_content(self, found: "_Indexed") -> None:
        if not len(found.labels.numbers) and not any("is_damaged" in facts for facts in found.facts):
            where = f" in the column {self.image_column}" if self.image_column else ""
            raise UsageError(
                f"The shards in {self.root} have no images{where}. Their columns are {found.columns()}. "
                "Set data.image_column, or for text choose an experiment such as text_classify, sft or char_gpt."
            )
        use = ColumnUse()
        for facts in (facts for facts in found.facts if "use" in facts):
            use.add(ColumnUse(**facts["use"]))
        terminal.say(str(use))

    def _assemble(self, found: "_Indexed", store: ShardImages) -> Data:
        shards, labels = found.shards, found.labels
        given = np.repeat(split_numbers(shard.split for shard in shards.files), shards.counts)
        is_usable, store.problems = found.readable()
        if has_classes := any(labels.distinct):
            store.problems += [
                f"{shards.name(one)}: it has no label" for one in labels.leave_out_unlabelled(is_usable, given)
            ]
        self.judge_problems(store.problems, self.root, leaves_none=not is_usable.any())
        if has_classes:
            declared = list(dict.fromkeys(name for facts in found.facts for name in facts.get("classes", ())))
            classes, of_labels = self.encode(labels, is_usable, given, shards.name, declared)
            targets = of_labels.astype(bool if of_labels.ndim > 1 else np.min_scalar_type(-len(classes)))[
                labels.numbers
            ]
        elif self.require_classes is False:
            classes, targets = [], np.zeros(len(given), np.int8)
        else:
            raise UsageError(
                f"The images in {self.root} have no labels. Their columns are {found.columns()}. "
                "Name one as data.label_column, or put a file such as 1.cls beside 1.jpg."
            )
        images = Undivided(
            given, is_usable, store.every_checksum(), shards.name, lambda: Membership.of(classes, targets)
        )
        return self.labelled_data(store, images, classes, targets)


class _Indexed:
    """The index of every shard, read into memory."""

    def __init__(self, files: Sequence[ShardFile], index: Index, cache: Cache, options: ShardOptions) -> None:
        self.samples: list[NDArray[Any]] = []
        self.facts: list[dict[str, Any]] = []
        self._deep_extents = []
        labels = JoinedLabels()
        for shard in files:
            pulse.tick()
            samples, own_numbers, extents, facts = index.read(shard, "samples", "labels", "extents", "facts")
            labels.add(labels_in(facts, own_numbers))
            del facts["labels"]
            self.samples.append(samples)
            self.facts.append(facts)
            self._deep_extents.append(extents)
        self.labels = labels.whole()
        copies = (copy_of(shard, facts["size"]) for shard, facts in zip(files, self.facts, strict=True))
        self.shards = ShardSet(
            files,
            counts=list(map(len, self.samples)),
            digests=[facts["digest"] for facts in self.facts],
            copies={number: copy for number, copy in enumerate(copies) if copy},
            cache=cache,
            index=index,
            window=options.window,
            full_shuffle=options.full_shuffle,
        )

    def readable(self) -> tuple[NDArray[np.bool_], list[str]]:
        """Which samples are, and a line for each sample or shard that is not."""
        is_readable = np.ones(len(self.labels.numbers), bool)
        lines = []
        for shard, start, facts in zip(self.shards.files, self.shards.starts, self.facts, strict=False):
            lines += facts["bad_rows"]
            for row, problem in facts["problems"]:
                is_readable[start + row] = False
                lines.append(f"{shard.name}#{problem}")
        return is_readable, lines

    def extents(self) -> pixel_range.Extents:
        """Those of 8-bit images are blank, and it only matters whether they are the majority."""
        deep = np.concatenate(self._deep_extents)
        readable = len(self.labels.numbers) - sum(len(facts["problems"]) for facts in self.facts)
        return np.concatenate([deep, np.zeros(min(readable - len(deep), len(deep) + 1), deep.dtype)])

    def animated(self) -> list[str]:
        named = zip(self.shards.files, self.facts, strict=True)
        return [f"{shard.name}#{name}" for shard, facts in named for name in facts["animated"]]

    def columns(self) -> str:
        return (
            listing(dict.fromkeys(column for facts in self.facts for column in facts.get("columns", ())), most=12)
            or "none"
        )


def _decoding_of(preprocessing: Preprocessing) -> Preprocessing:
    """Only what decides whether an image can be read, so that one index serves every model."""
    scale: Any = "per_file" if preprocessing.pixel_range == "per_file" else pixel_range.SIXTEEN_BITS
    return Preprocessing(preprocessing.channels, (), (), pixel_range=scale, bands=preprocessing.bands)

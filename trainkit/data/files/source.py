"""What folders, label tables and masks have in common: their files are listed, and decoded into a cache."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.cache import open_cache
from trainkit.data.division import Undivided
from trainkit.data.files import copies
from trainkit.data.files.image_source import ImageSource
from trainkit.data.files.node import Node
from trainkit.data.files.packed import PackedStrings
from trainkit.data.grouping import roboflow_copies
from trainkit.data.image import decoding
from trainkit.data.image.cache import open_store
from trainkit.data.image.store import ImageFiles, Store
from trainkit.data.readers.listing import Listing
from trainkit.data.split import Indices
from trainkit.data.splits import Membership


@dataclass(kw_only=True)
class FileSource(ImageSource):
    """
    Args:
        cache: Keep the decoded images on disk, if they fit. This changes the speed but not the results.
    """

    cache: bool = True

    def load(self) -> Data:
        self.check_options()
        node = Node(self._group, Path(getattr(self, "root", None) or ".").expanduser())
        found = copies.agreed_listing(node, self.list_files)
        self.check_listing(found)
        masks = PackedStrings(found.masks) if found.masks else None
        contents = (partial(decoding.read_bytes, found.root / name) for name in found.images)
        self._channels = self.count_channels(contents, self.trained)
        measures_range = self.pixel_range == "auto" and not self.trained
        images = PackedStrings(found.images)
        files = ImageFiles(found.root, images, masks, self.preprocessing(), self.max_pixels, self.heic, measures_range)
        identity = type(self).__name__, getattr(self, "labels", None)
        cache = open_cache(self.cache_dir, self.cache_limit_gb, self._group)
        store = open_store(files, identity, cache, self.cache, node)
        copies.refuse_other_contents(node, store)
        readable = np.setdiff1d(np.arange(len(images)), list(store.scan.problems)).astype(np.int64)
        self.judge_problems(store.problems, found.root, leaves_none=not len(readable))
        extents = store.scan.readable_extents()
        animated = [images[index] for index in np.flatnonzero(store.scan.animated).tolist()]
        self.report_pixels(store.preprocessing.pixel_range, extents, animated, self.trained)
        data = self.assemble(found, store, readable)
        for split in data.splits().values():
            split.rows = found.rows  # type: ignore[union-attr]
        return self.with_input(data, extents, has_val="val" in found.splits)

    @abstractmethod
    def list_files(self) -> Listing: ...

    def check_listing(self, found: Listing) -> None:
        """Mistakes that show in the names alone are found here, before anything is decoded."""

    @abstractmethod
    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data: ...

    def undivided(self, found: Listing, store: Store, readable: Indices, classes: Membership | None) -> Undivided:
        is_readable = np.isin(np.arange(len(found.table)), readable)
        groupings = [found.grouping] if found.grouping else []
        if self.group_by != "none":
            groupings.append(roboflow_copies(found.images, lambda: found.table.get("label")))
        return Undivided(
            found.given, is_readable, store.scan.checksums[:, 0], store.name, classes and (lambda: classes), groupings
        )

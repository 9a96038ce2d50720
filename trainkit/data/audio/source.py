"""`data=audio`: clips in class folders, or listed with their labels in a table."""

import functools
import hashlib
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trainkit.data.audio import decoding
from trainkit.data.audio.splits import ClipFiles, Clips
from trainkit.data.bundle import Data, Source
from trainkit.data.cache import DEFAULT_LIMIT_GB, Cache, Entry, key_for, open_cache
from trainkit.data.columns.audio import Audio
from trainkit.data.division import Division, Undivided
from trainkit.data.files.image_table import tables_in
from trainkit.data.files.label_table import LabelTable
from trainkit.data.info import DataInfo
from trainkit.data.inputs.audio import AudioClips
from trainkit.data.labels import LabelEncoder, Labels, point_out_untrained
from trainkit.data.readers.class_folders import class_folders
from trainkit.data.readers.listing import Listing
from trainkit.data.readers.scanning import Scanner, existing_folder, judge_files
from trainkit.data.spelling import composed
from trainkit.data.splits import TRAIN, VAL, Membership
from trainkit.foundations import process, terminal
from trainkit.foundations.arguments import Positive
from trainkit.foundations.errors import UsageError

_SCAN_VERSION = 1
_FILES_IN_AN_ENTRY = 256
Scanned = tuple[int, int, str | None]
"""A clip's hash, its length, and what is wrong with it."""


@dataclass(kw_only=True)
class AudioSource(LabelTable, Division, Source):
    """WAV, FLAC, OGG or MP3 files, in a folder for each class or listed in a table.

    Args:
        root: A folder of class folders, a folder with a label table, or the table itself.
        labels: The label table. By default, labels.csv or the only table in `root`. With false, the folder names are
            used.
        classes: The class names, in order. By default, those of the training clips, sorted.
        crop_seconds: Fine-tuning takes a random crop of this length from each longer clip.
        max_seconds: A longer file is refused.
        skip_unreadable: Leave out damaged, silent and overlong files, instead of stopping.
        cache_dir: The cache folder. By default $TRAINKIT_CACHE, or ~/.cache/trainkit.
        cache_limit_gb: The size limit of the whole cache. It never takes more than half of the free disk.
    """

    root: str = field()  # without the table's default
    labels: str | Literal[False] | None = None  # type: ignore[assignment]
    classes: Sequence[str | float] | None = None
    crop_seconds: Positive = 10.0
    max_seconds: Positive = decoding.MAX_SECONDS
    skip_unreadable: bool = False
    cache_dir: str | None = None
    cache_limit_gb: Positive = DEFAULT_LIMIT_GB

    file_type = Audio

    def load(self) -> Data:
        self.holdout()
        root = Path(self.root).expanduser()
        has_a_table = root.is_file() or bool(self.labels) or (self.labels is None and bool(tables_in(root)))
        found = self.list_table(self.group_by != "none") if has_a_table else self._list_folders()
        labels = Labels.of(found.table["label"])
        if None in labels.distinct:
            raise UsageError(f"{found.place(labels.numbers.tolist().index(labels.distinct.index(None)))} has no label.")
        encoder = LabelEncoder(
            self.label_type(),
            self.classes,
            self.saved_info,
            self.continued,
            found.place,
            "clips",
            found.declared_classes,
        )
        may_train = found.given <= (VAL if self.folds else TRAIN)
        classes, targets = encoder.encode(labels, np.ones(len(may_train), bool), may_train)

        cache = open_cache(self.cache_dir, self.cache_limit_gb)
        contents, lengths, faults = zip(*_scanned(found, self.max_seconds, cache), strict=True)
        problems = [f"{name}: {fault}" for name, fault in zip(found.images, faults, strict=True) if fault]
        judge_files(problems, found.root, self.skip_unreadable and len(problems) < len(faults))
        files = ClipFiles(
            found.root,
            found.images,
            np.array(contents),
            np.array(lengths),
            targets[labels.numbers],
            found.rows,
            problems,
        )
        chosen, fingerprint = self.divide(
            Undivided(
                found.given,
                np.array([not fault for fault in faults]),
                files.contents,
                found.images.__getitem__,
                lambda: Membership.of(classes, files.targets),
                [found.grouping] if found.grouping else [],
            )
        )
        splits = {
            name: Clips(files, own, self.crop_seconds if name == "train" else None) for name, own in chosen.items()
        }
        if "train" in splits and not self.saved_info:
            point_out_untrained(classes, splits["train"].class_counts(len(classes)) or [])
        has_own_val = "val" in found.splits and not self.folds
        info = DataInfo(classes, multi_label=targets.ndim > 1, fingerprint=fingerprint, has_own_val=has_own_val)
        reader = AudioClips(self.max_seconds)
        return Data(*map(splits.get, ("train", "val", "test")), info=info, input=reader, groups=self.groups)

    def _list_folders(self) -> Listing:
        scanner, root = Scanner(extensions=decoding.EXTENSIONS), existing_folder(self.root, "data.root")
        clips = [
            (f"{folder.relative_to(root).as_posix()}/{clip}", split, (composed(name),))
            for split, name, folder in class_folders(scanner, root, self.verbatim_labels)
            for clip in scanner.images_under(folder)
        ]
        scanner.report()
        if not clips:
            raise UsageError(
                f"data.root: {root} has neither class folders with audio, such as yes/1.wav, nor a table of labels."
            )
        paths, splits, labels = zip(*clips, strict=True)
        return Listing.of(root, image=paths, split=splits, label=labels)


def _scanned(found: Listing, max_seconds: float, cache: Cache) -> list[Scanned]:
    """Every file is decoded once. An entry ends after a name with a certain hash, so new files leave the others be."""
    ends = [n + 1 for n, name in enumerate(found.images) if zlib.crc32(ascii(name).encode()) % _FILES_IN_AN_ENTRY == 0]
    chunks = [chunk.tolist() for chunk in np.split(np.array(found.images, object), ends) if len(chunk)]
    results: list[Scanned] = []
    for names in terminal.with_progress(chunks, len(found.images), "Checking clips", len):
        paths = [found.root / name for name in names]
        key = key_for("clips", _SCAN_VERSION, max_seconds, list(map(_stamp, paths)))
        entry = Entry(key, 64 * len(paths), functools.partial(_write_scan, paths, max_seconds))
        results += json.loads(cache.mapped(entry).array.tobytes())
    return results


def _write_scan(paths: Sequence[Path], max_seconds: float, destination: Path) -> None:
    def scan(path: Path) -> Scanned:
        try:
            clip = decoding.read_clip(path, max_seconds)
        except decoding.Unreadable as error:
            return 0, 0, str(error)
        return int.from_bytes(hashlib.sha256(clip.data).digest()[:8], "little", signed=True), len(clip), None

    destination.write_text(json.dumps(list(process.map_in_threads(scan, paths))))


def _stamp(path: Path) -> Any:
    with suppress(OSError):
        status = path.stat()
        return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return str(path)

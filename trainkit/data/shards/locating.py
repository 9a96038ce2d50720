"""From `data.root` to a list of shards, each with its split."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from trainkit.data.files.scanning import SPLIT_NAMES, split_in_name
from trainkit.foundations import process, pulse, remote, terminal
from trainkit.foundations.errors import UsageError, listing

_COMPRESSED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_UNREADABLE = (".tar.zst", ".tar.zstd", ".tzst", ".tar.lz4", ".tar.lz", ".tar.br", ".tar.z")
SUFFIXES = (".tar", ".parquet", *_COMPRESSED)
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_DEV = re.compile(r"(?<![a-z])dev(?![a-z])", re.IGNORECASE)
"""As sets of text often call their validation split."""
_MOST_EXPANDED = 1_000_000
_LOOKUPS_AT_ONCE = 16
# What drivers call the things that change with an object's content, the most telling first.
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "blob_id", "LastModified", "Last-Modified", "last_modified", "mtime")


@dataclass(frozen=True)
class ShardFile:
    name: str
    """Within `data.root`."""
    address: str
    """A URL, or an absolute path without links."""
    size: int
    version: str
    """Changes when the file does."""
    split: str | None = None

    @property
    def is_remote(self) -> bool:
        return remote.is_url(self.address)

    @property
    def is_parquet(self) -> bool:
        return self.name.lower().endswith(".parquet")

    @property
    def is_compressed(self) -> bool:
        return self.name.lower().endswith(_COMPRESSED)


def is_shard_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def find_shards(root: str) -> list[ShardFile]:
    """Sorted by name. `root` is a folder, a file, or a pattern for either, on disk or as a URL."""
    is_remote = remote.is_url(root)
    root = root if is_remote else str(Path(root).expanduser().absolute())
    is_literal = not is_remote and Path(root).exists()
    places = [root] if is_literal else list(expanded(root))
    is_folder = places == [root] and not is_shard_name(root) and (is_literal or "*" not in root)
    fixed_part = root if is_literal else re.split(r"[{*]", root)[0]
    base = f"{root.rstrip('/')}/" if is_folder else fixed_part[: fixed_part.rfind("/") + 1]
    look = _look_in_store if is_remote else _look_on_disk
    shards: dict[str, ShardFile] = {}
    absent = []
    results = process.map_in_threads(lambda place: look(place, base), places, _LOOKUPS_AT_ONCE)
    for place, found in zip(places, results, strict=True):
        pulse.tick()
        shards |= {shard.name: shard for shard in found}
        absent += [] if found else [place.removeprefix(base)]
    if not shards:
        raise UsageError(f"data.root: there are no .tar or .parquet files at {root}.")
    if absent:
        raise UsageError(f"data.root: {base} lacks {listing(absent, most=4)}. Restore them, or correct the pattern.")
    return _with_splits(_without_tables_of_tars([shards[name] for name in sorted(shards)]), base)


def expanded(pattern: str) -> Iterator[str]:
    """`{08..10}` counts, with the zeros kept, and `{a,b}` lists."""
    match = _BRACES.search(pattern)
    if not match:
        yield pattern
        return
    first, last, listed = match.groups()
    if listed is None and not 0 <= int(last) - int(first) < _MOST_EXPANDED:
        raise UsageError(f"data.root: {match[0]} must count upwards, through at most {_MOST_EXPANDED:,} numbers.")
    width = len(first) if first and first.startswith("0") else 0
    choices = listed.split(",") if listed else (str(n).zfill(width) for n in range(int(first), int(last) + 1))
    for choice in choices:
        yield from expanded(pattern[: match.start()] + choice + pattern[match.end() :])


def _look_on_disk(place: str, base: str) -> list[ShardFile]:
    matches = [place] if os.path.lexists(place) else glob.glob(place)  # noqa: PTH207
    shards = []
    try:
        for path in (path for match in matches for path in _files_under(Path(match))):
            name = str(path).removeprefix(base)
            if _is_wanted(name):
                found = path.stat()
                version = f"{found.st_mtime_ns}-{found.st_ctime_ns}"
                shards.append(ShardFile(name, str(path.resolve()), found.st_size, version))
    except OSError as error:
        raise UsageError(f"data.root: cannot read {error.filename}: {error.strerror}.") from None
    return shards


def _files_under(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, but not in a circle."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        for inner in path.iterdir():
            yield from () if inner.name.startswith(".") else _files_under(inner, (*above, real))


def _look_in_store(place: str, base: str) -> list[ShardFile]:
    store, path = remote.file_system(place, "data.root")
    prefix = remote.file_system(base, "data.root")[1].rstrip("/") + "/"
    shards = []
    with remote.reaching(place):
        try:
            if "*" in path:
                found = store.glob(path, detail=True)
            else:
                found = {path: store.info(path)} if is_shard_name(path) else {path: {"type": "directory"}}
            for folder in [key for key, info in found.items() if info["type"] == "directory"]:
                found |= store.find(folder, detail=True)
        except FileNotFoundError:
            return []
        for key, info in found.items():
            if _is_wanted(name := key.removeprefix(prefix)) and info["type"] != "directory":
                info = store.info(key) if info.get("size") is None else info  # a web page only gives names
                shards.append(ShardFile(name, base + name, info["size"] or 0, _version_in(info)))
    return shards


def _version_in(info: Mapping[str, Any]) -> str:
    return next((str(info[field]).strip('"') for field in _VERSION_FIELDS if info.get(field)), "")


def _is_wanted(name: str) -> bool:
    if any(part.startswith((".", "__MACOSX")) for part in name.split("/")):
        return False
    if name.lower().endswith(_UNREADABLE):
        raise UsageError(f"data.root: {name} is compressed in a way that trainkit cannot read. Unpack it.")
    return is_shard_name(name)


def _without_tables_of_tars(shards: list[ShardFile]) -> list[ShardFile]:
    """img2dataset writes each tar's metadata beside it."""
    tables = {f"{shard.name.removesuffix('.tar')}.parquet" for shard in shards if shard.name.endswith(".tar")}
    if passed_over := [shard.name for shard in shards if shard.name in tables]:
        terminal.say(f"Passed over the tables beside the tar files: {listing(passed_over, most=3)}.")
    return [shard for shard in shards if shard.name not in tables]


def _with_splits(shards: list[ShardFile], base: str) -> list[ShardFile]:
    splits_by_folder = defaultdict(set)
    for number, shard in enumerate(shards):
        folder, split = _split_of(shard.name)
        shards[number] = replace(shard, split=split)
        if split:
            splits_by_folder[folder].add(split)
    if len(whole_sets := [folder or "." for folder, splits in splits_by_folder.items() if len(splits) > 1]) > 1:
        raise UsageError(f"{base} holds several data sets: {listing(whole_sets)}. Point data.root at one of them.")
    others = [shard.name for shard in shards if shard.split is None]
    if others and any(shard.split == "train" for shard in shards):
        terminal.say(f"Passed over {len(others):,} shard(s) of no split: {listing(others, most=3)}.")
        return [shard for shard in shards if shard.split]
    return shards


def _split_of(name: str) -> tuple[str, str | None]:
    """The folder that holds the split, and the split. A folder's name counts before the file's."""
    parts = PurePosixPath(_DEV.sub("val", name)).parts
    for depth, part in enumerate(parts):
        if part.lower() in SPLIT_NAMES:
            return "/".join(parts[:depth]), SPLIT_NAMES[part.lower()]
    for depth, part in reversed(list(enumerate(parts))):
        if found := split_in_name(part):
            return "/".join(parts[:depth]), found[0]
    return "", None

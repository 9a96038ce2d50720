"""From `data.root` to a list of shards or tables, each with its split."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from trainkit.data.readers.formats import COMPRESSED_TARS, PLAIN, TARS
from trainkit.data.splits import SPLIT_NAMES, split_of_path
from trainkit.foundations import process, pulse, remote, terminal
from trainkit.foundations.errors import UsageError, listing

_UNREADABLE = (".tar.zst", ".tar.zstd", ".tzst", ".tar.lz4", ".tar.lz", ".tar.br", ".tar.z")
SUFFIXES = (*TARS, ".parquet", ".arrow")
_BESIDE_THE_DATA = re.compile(
    r"readme|licen[cs]e|source|notice|classes|categories|dataset_(infos?|dict)|state|sample_?submission"
)
_LEFT_BY_DATASETS = re.compile(r"(^|/)cache-[0-9a-f]{16}\w*\.arrow$")
"""`Dataset.map` writes its results into the folder that it read."""
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_EXPANDED = 1_000_000
_LOOKUPS_AT_ONCE = 16
# What drivers call the things that change with an object's content, the most telling first.
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "blob_id", "LastModified", "Last-Modified", "last_modified", "mtime")


@dataclass(frozen=True)
class ShardFile:
    name: str
    """Within `data.root`."""
    address: str = ""
    """A URL, or an absolute path without links."""
    size: int = 0
    version: str = ""
    """Changes when the file does."""
    split: str | None = None

    @property
    def is_remote(self) -> bool:
        return remote.is_url(self.address)

    @property
    def is_parquet(self) -> bool:
        return self.name.lower().endswith(".parquet")

    @property
    def is_tar(self) -> bool:
        return self.name.lower().endswith(TARS)

    @property
    def is_compressed(self) -> bool:
        return self.name.lower().endswith(COMPRESSED_TARS)


def is_shard_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def find_shards(root: str) -> list[ShardFile]:
    """Sorted by name. `root` is a folder, a file, or a pattern for either, on disk or as a URL."""
    base, files = _files_at(root, SUFFIXES)
    for name in (file.name for file in files if file.name.lower().endswith(_UNREADABLE)):
        raise UsageError(f"data.root: {name} is compressed in a way that trainkit cannot read. Unpack it.")
    shards = [file for file in files if is_shard_name(file.name) and not _LEFT_BY_DATASETS.search(file.name)]
    if not shards:
        raise UsageError(f"data.root: there are no .tar or .parquet files at {root}.")
    # img2dataset writes each tar's metadata beside it.
    tables = {f"{shard.name.removesuffix('.tar')}.parquet" for shard in shards if shard.name.endswith(".tar")}
    kept = _with_splits([shard for shard in shards if shard.name not in tables], base, may_hold_several=True)
    if passed_over := sorted({shard.name for shard in shards} - {shard.name for shard in kept}):
        terminal.say(
            f"Passed over {len(passed_over):,} file(s) of no split, or beside a tar: {listing(passed_over, 3)}."
        )
    return kept


def find_tables(root: str, endings: Sequence[tuple[str, ...]]) -> tuple[list[ShardFile], list[str]]:
    """The files with the first of `endings` that any has, and the names of the others. One file is of no split."""
    known = tuple(ending for some in endings for ending in some)
    path = Path(root).expanduser().absolute()
    if not remote.is_url(root) and path.is_file():
        return [_on_disk(path, path.name)], []
    base, files = _files_at(root, known)
    candidates = [file for file in files if not is_beside_the_data(file.name)]
    tables = next(
        filter(None, ([one for one in candidates if one.name.lower().endswith(some)] for some in endings)), []
    )
    if not tables:
        problem = f"holds no text data ({', '.join(known)})" if files else "does not exist, or is empty"
        raise UsageError(f"data.root: {root} {problem}.")
    tables.sort(key=lambda file: file.name.split("/"))
    if tables[0].name.lower().endswith(".txt") and endings[-1] == (".txt",):
        tables = _in_class_folders(tables, root)
    elif len(files) > 1 or not root.endswith(files[0].name):
        tables = _with_splits(tables, base, may_hold_several=remote.is_url(root))
    if (others := [file.name for file in tables if not file.split]) and len(others) < len(tables):
        splits = " and ".join(dict.fromkeys(file.split for file in tables if file.split))
        raise UsageError(
            f"{root} has {splits} files, and others such as {others[0]} that belong to no split. "
            "Move those that train into a folder called train."
        )
    seen: dict[str, str] = {}
    for file in tables:
        if (other := seen.setdefault(file.name.rpartition(".")[0], file.name)) != file.name:
            raise UsageError(f"{other} and {file.name} in {root} look like the same rows twice. Move one of them away.")
    return tables, sorted({file.name for file in files} - {file.name for file in tables})


def _files_at(root: str, endings: tuple[str, ...]) -> tuple[str, list[ShardFile]]:
    """The place from which their names start, and all that are not hidden. Only those with `endings` are measured."""
    is_remote = remote.is_url(root)
    root = root if is_remote else str(Path(root).expanduser().absolute())
    is_literal = not is_remote and Path(root).exists()
    places = [root] if is_literal else list(expanded(root))
    is_named_as_a_file = root.lower().endswith(endings)
    is_folder = places == [root] and not is_named_as_a_file and (is_literal or "*" not in root)
    fixed_part = root if is_literal else re.split(r"[{*]", root)[0]
    base = f"{root.rstrip('/')}/" if is_folder else fixed_part[: fixed_part.rfind("/") + 1]
    look = _look_in_store if is_remote else _look_on_disk
    files: dict[str, ShardFile] = {}
    absent = []
    results = process.map_in_threads(lambda place: look(place, base, endings), places, _LOOKUPS_AT_ONCE)
    for place, found in zip(places, results, strict=True):
        pulse.tick()
        files |= {file.name: file for file in found}
        absent += [] if found else [place.removeprefix(base)]
    if files and absent:
        raise UsageError(f"data.root: {base} lacks {listing(absent, most=4)}. Restore them, or correct the pattern.")
    return base, [files[name] for name in sorted(files)]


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


def _look_on_disk(place: str, base: str, endings: tuple[str, ...]) -> list[ShardFile]:
    matches = [place] if os.path.lexists(place) else glob.glob(place)  # noqa: PTH207
    try:
        paths = {str(path).removeprefix(base): path for match in matches for path in _files_under(Path(match))}
        return [
            _on_disk(path, name) if name.lower().endswith(endings) else ShardFile(name)
            for name, path in paths.items()
            if not _is_hidden(name)
        ]
    except OSError as error:
        raise UsageError(f"data.root: cannot read {error.filename}: {error.strerror}.") from None


def _on_disk(path: Path, name: str) -> ShardFile:
    found = path.stat()
    return ShardFile(name, str(path.resolve()), found.st_size, f"{found.st_mtime_ns}-{found.st_ctime_ns}")


def _files_under(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, but not in a circle."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        for inner in path.iterdir():
            yield from () if inner.name.startswith(".") else _files_under(inner, (*above, real))


def _look_in_store(place: str, base: str, endings: tuple[str, ...]) -> list[ShardFile]:
    store, path = remote.file_system(place, "data.root")
    prefix = remote.file_system(base, "data.root")[1].rstrip("/") + "/"
    shards = []
    with remote.reaching(place):
        try:
            if "*" in path:
                found = store.glob(path, detail=True)
            else:
                found = {path: store.info(path)} if path.lower().endswith(endings) else {path: {"type": "directory"}}
            for folder in [key for key, info in found.items() if info["type"] == "directory"]:
                found |= store.find(folder, detail=True)
        except FileNotFoundError:
            return []
        for key, info in found.items():
            if not _is_hidden(name := key.removeprefix(prefix)) and info["type"] != "directory":
                if info.get("size") is None and name.lower().endswith(endings):  # a web page only gives names
                    info = store.info(key)
                shards.append(ShardFile(name, base + name, info.get("size") or 0, _version_in(info)))
    return shards


def _version_in(info: Mapping[str, Any]) -> str:
    return next((str(info[field]).strip('"') for field in _VERSION_FIELDS if info.get(field)), "")


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX")) for part in name.split("/"))


def is_beside_the_data(name: str) -> bool:
    return bool(_BESIDE_THE_DATA.fullmatch(PurePosixPath(name).stem.lower()) or _LEFT_BY_DATASETS.search(name))


def _with_splits(files: list[ShardFile], base: str, may_hold_several: bool) -> list[ShardFile]:
    """Beside a training split, files of no split are left out."""
    splits_by_folder: dict[str, set[str | None]] = defaultdict(set)
    for number, file in enumerate(files):
        folder, split = split_of_path(file.name)
        files[number] = replace(file, split=split)
        splits_by_folder[folder] |= {split} - {None}
    whole_sets = [folder or "." for folder, splits in splits_by_folder.items() if len(splits) > 1]
    if may_hold_several and len(whole_sets) > 1:
        raise UsageError(f"{base} holds several data sets: {listing(whole_sets)}. Point data.root at one of them.")
    # A book's title may have the word in it by chance.
    has_other_books = any(file.name.lower().endswith(PLAIN) for file in files if not file.split)
    has_train = any(file.split == "train" for file in files)
    return [file for file in files if file.split] if has_train and not has_other_books else files


def _in_class_folders(files: list[ShardFile], root: str) -> list[ShardFile]:
    """Those of the form class/name or split/class/name. Only a folder gives a split."""
    has_splits = any(file.name.count("/") == 2 and file.name.partition("/")[0].lower() in SPLIT_NAMES for file in files)
    kept = [file for file in files if file.name.count("/") == 1 + has_splits]
    if not kept:
        raise UsageError(f"data.root: {root} holds no table, and no class folders such as spam/1.txt and ham/1.txt.")
    return (
        [replace(file, split=SPLIT_NAMES.get(file.name.partition("/")[0].lower())) for file in kept]
        if has_splits
        else kept
    )

"""Finds the text files of each split under `data.root`."""

import re
from collections import Counter
from pathlib import Path

from trainkit.data.files.scanning import SPLIT_NAMES
from trainkit.data.text.rows import PLAIN, SUFFIXES, refuse_unknown_kind
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing

SPLITS = ("train", "val", "test")
TEXT_SPLIT_NAMES = {**SPLIT_NAMES, "dev": "val"}
_BESIDE_THE_DATA = re.compile(
    r"(readme|licen[cs]e|source|notice|classes|categories|dataset_(infos?|dict)|state|sample_?submission)\b"
)


def files_by_split(root: Path, takes_plain_text: bool) -> dict[str | None, list[Path]]:
    """Files that no name assigns to a split are under None."""
    if root.is_file():
        refuse_unknown_kind(root)
        return {None: [root]}
    if not root.is_dir():
        raise UsageError(f"data.root: there is no file or folder {root}.")
    passed_over: Counter[str] = Counter()
    found: dict[str | None, list[Path]] = {}
    for path in files_under(root):
        suffix = path.suffix.lower()
        is_data = suffix in SUFFIXES and (takes_plain_text or suffix not in PLAIN)
        if is_data and not _BESIDE_THE_DATA.fullmatch(path.stem.lower()):
            found.setdefault(_split_of(path.relative_to(root)), []).append(path)
        else:
            passed_over[path.name] += 1
    # A book's title may have the word in it by chance.
    has_other_books = any(path.suffix.lower() in PLAIN for path in found.get(None, ()))
    if None not in found or ("train" in found and not has_other_books):
        passed_over.update(path.name for path in found.pop(None, ()))
    elif len(found) > 1:
        raise UsageError(
            f"{root} has {_names(found)} files, and others such as {found[None][0].name} that are of no split. "
            "Move those that train into a folder called train."
        )
    if not found:
        raise UsageError(f"data.root: {root} holds no text data ({', '.join(SUFFIXES)}).")
    for paths in found.values():
        _refuse_copies_in_two_formats(paths)
    if passed_over:
        terminal.say(f"Passed over: {listing(passed_over)}.")
    return found


def files_under(folder: Path) -> list[Path]:
    def is_hidden(path: Path) -> bool:
        return any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)

    return sorted(path for path in folder.rglob("*") if path.is_file() and not is_hidden(path))


def _split_of(path: Path) -> str | None:
    """A folder's name comes before the file's, in which a word such as `test` may well stand by chance."""
    for name in [*path.parent.parts, path.stem]:
        words = [word.lower().removesuffix("set") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
        splits = {TEXT_SPLIT_NAMES[word] for word in words if word in TEXT_SPLIT_NAMES}
        if len(splits) == 1:
            return splits.pop()
    return None


def _names(found: dict[str | None, list[Path]]) -> str:
    return " and ".join(split for split in SPLITS if split in found)


def _refuse_copies_in_two_formats(paths: list[Path]) -> None:
    seen: dict[Path, Path] = {}
    for path in paths:
        if (other := seen.setdefault(path.with_suffix(""), path)) != path:
            raise UsageError(f"{other} and {path.name} look like the same rows twice. Move one of them away.")

"""classes.txt: a name on each line, with or without the mask value that it stands for."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from trainkit.data.spelling import clean_cell, composed
from trainkit.foundations.errors import UsageError
from trainkit.foundations.text_files import read_text

_HEADERS = ("name", "names", "class", "classes", "classname", "classnames", "label", "labels")
_VALUE_FIRST = re.compile(r"(?P<value>\d+)(?:\s*[:,;=]\s*|\s+)(?P<name>[^\W\d].*|[\"'].+)")
_NAME_FIRST = re.compile(r"(?P<name>[^\W\d].*?)\s*[:,;=\t]\s*(?P<value>\d+)")


@dataclass(frozen=True)
class ClassList:
    names: list[str]
    values: list[int] | None = None


def read_class_list(path: Path, encoding: str | None, verbatim: bool) -> ClassList:
    lines = read_text(path, encoding, "data.encoding").splitlines() if path.is_file() else []
    if verbatim:
        return ClassList([composed(line.strip()) for line in lines if line.strip()])
    names = _one_by_one([name for name in map(_cleaned, lines) if name and not _is_comment(name)])
    if names[:1] == ["__ignore__"]:  # labelme's name for -1, which stands above that for 0
        names = names[1:]
    for pattern in _VALUE_FIRST, _NAME_FIRST:
        matches = [match for name in names if (match := pattern.fullmatch(name))]
        has_header = len(matches) == len(names) - 1 > 1 and not pattern.fullmatch(names[0])
        if matches and len(matches) + (has_header and _is_header(names[0])) == len(names):
            return _numbered(path, matches)
    return ClassList(names[1:] if names and _is_header(names[0]) and names[0].lower() != "label" else names)


def read_names_by_position(path: Path, encoding: str | None) -> list[str]:
    """YOLO's list has no header and no values: `name` and `10 euro` are classes. A line may repeat its position."""
    lines = map(_cleaned, read_text(path, encoding, "data.encoding").splitlines())
    names = _one_by_one([name for name in lines if name and not name.startswith("# ")])
    for pattern in _VALUE_FIRST, _NAME_FIRST:
        matches = [match for name in names if (match := pattern.fullmatch(name))]
        are_distinct = len({match["name"] for match in matches}) == len(names)
        if are_distinct and sorted(int(match["value"]) for match in matches) == list(range(len(names))):
            return _numbered(path, matches).names
    return names


def _one_by_one(names: list[str]) -> list[str]:
    """They may all stand on one line."""
    if len(names) != 1:
        return names
    delimiter = next((mark for mark in ",;\t" if mark in names[0]), "\n")
    return [_cleaned(name) for name in names[0].split(delimiter)]


def _cleaned(line: str) -> str:
    name = clean_cell(line).rstrip(",;").strip()
    if re.fullmatch(r'"([^"]|"")*"', name):
        name = next(csv.reader([name]))[0]
    return name.strip()


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not re.fullmatch(r"#[0-9a-fA-F]{6}|#\d+", line)


def _is_header(line: str) -> bool:
    return any(re.sub(r"[\W_]", "", title.lower()) in _HEADERS for title in re.split("[,;\t]", line))


def _numbered(path: Path, matches: list[re.Match[str]]) -> ClassList:
    by_value: dict[int, str] = {}
    for match in matches:
        if int(match["value"]) in by_value:
            raise UsageError(f"{path} names the value {match['value']} twice.")
        by_value[int(match["value"])] = _cleaned(match["name"]).strip("'")
    return ClassList([by_value[value] for value in sorted(by_value)], sorted(by_value))

"""The rows of one file, whatever its format, before their columns have types."""

import io
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from trainkit.data.spelling import simplified
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError, listing, suggest
from trainkit.foundations.text_files import decoded_lines, read_lines

MAX_ROW_LENGTH = 2_000_000
"""In characters. Tokenising a text takes about 70 times its size in memory."""


class BadRow(Exception):
    """What is wrong with one row, and the fix. Whoever catches it knows which row that is."""

    def __init__(self, problem: str, column: str | None = None) -> None:
        super().__init__(problem)
        self.column = column


class TemplateLimit(BadRow):
    """The row is valid, but the model's chat template cannot write it."""


class MissingColumn(UsageError):
    pass


class Damaged(Exception):
    """The file cannot be read through. The message says why, and leaves its name to the caller."""


@dataclass(frozen=True)
class ReadOptions:
    is_header: Callable[[list[str]], bool] | None = None
    is_data: Callable[[list[str]], bool] | None = None
    """Given for a list of files, which may lack a header and have comments. Other tables hold free text."""
    encoding: str | None = None
    encoding_key: str | None = "data.encoding"
    sheet: str | None = None
    max_row_length: int = MAX_ROW_LENGTH

    @property
    def too_long(self) -> str:
        return f"it has over {self.max_row_length:,} characters. Shorten it, or raise data.max_row_length."


class Blob(NamedTuple):
    """A cell of bytes that are left where they are, such as an image's."""

    file: IO[bytes]
    offset: int
    size: int
    encoding: str | None = None

    def read(self) -> bytes:
        return os.pread(self.file.fileno(), self.size, self.offset)

    def text(self) -> str:
        """Raises UnicodeError."""
        return "".join(decoded_lines(io.BytesIO(self.read()), self.encoding))


class Row(NamedTuple):
    number: int
    """As a spreadsheet or an editor shows it, from 1."""
    cells: Mapping[str, Any]
    problem: str | None = None
    key: str | None = None
    """Its name, where the format gives it one."""


class Rows(ABC):
    """They can be read any number of times, and are read a piece at a time where the format allows."""

    name: str
    """Of the file, for messages."""
    header: list[str]
    """The column names as they are written."""
    has_header = True
    """Without one, columns are named by their numbers."""
    unit = "row"
    numbers_are_keys = False
    """As in a shard, whose samples are named from 0 unless they have keys."""
    pads_with_nulls = False
    """Whether each object within a column has all the fields that any has, as in Arrow."""
    delimiter: str | None = None
    aliases: Mapping[str, str] = {}
    """For some columns, another name by which they are found."""
    class_names: Mapping[str, Sequence[str]] = {}
    """For a column of class numbers, the names that the file gives them."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name = name
        self.options = options

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    @property
    def columns(self) -> list[str]:
        """The keys of a row's cells. A name that comes again gets a number, so that no column is lost."""
        keys: list[str] = []
        for name in self.header:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            keys.append(next(key for key in numbered if key not in (*keys, *self.header)) if name in keys else name)
        return keys

    def place(self, row: Row, column: str | None = None) -> str:
        """Where a person would look for it."""
        key = str(row.number - 1) if row.key is None and self.numbers_are_keys else row.key
        return place_of(self.name, self.unit, row.number, key) + (f", column {column}" if column else "")

    def find(self, key: str, given: object, *usual: Sequence[str]) -> str | None:
        """The column that the config `key` names; or else the only one in the first set of usual names that has any."""
        for wanted in usual if given is None else [[simplified(str(given))]]:
            found = [
                place
                for place, name in enumerate(self.header)
                if name
                and (simplified(name) in wanted or simplified(self.aliases.get(name, "")) in filter(None, wanted))
            ]
            found = [place for place in found if self.header[place] == given] or found
            if len(found) > 1:
                both = " and ".join(f"{self.header[place]} (column {place + 1})" for place in found)
                raise UsageError(f"{self.name} has both {both}. Choose with {key}=, or rename one.")
            if found:
                return self.columns[found[0]]
        if given is not None:
            choices = suggest(str(given), filter(None, self.header))
            raise MissingColumn(f"{key}: {self.name} has no column {str(given)!r}. {choices}")
        return None

    def require(self, key: str, given: object, *usual: Sequence[str]) -> str:
        if (found := self.find(key, given, *usual)) is None:
            raise self.missing(key)
        return found

    def missing(self, key: str) -> MissingColumn:
        names = listing((name[:30] for name in self.header if name), most=20)
        return MissingColumn(f"{self.name}: set {key} to one of its columns ({names}), or add a header.")


class TextFileRows(Rows):
    def __init__(self, path: Path, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._path = path

    def _lines(self, most_characters: int | None = None) -> Iterator[str]:
        """A longer line comes in pieces. By default, the first of them is just too long for a row."""
        options = self.options
        most_characters = most_characters or options.max_row_length + 1
        return read_lines(self._path, options.encoding, options.encoding_key, most_characters)

    def _numbered_lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(self._lines(), start=1):
            pulse.tick()
            if len(line) > self.options.max_row_length:
                raise UsageError(f"{self.name}, line {number}: {self.options.too_long}")
            yield number, line


def place_of(file: str, unit: str, number: int, key: str | None = None) -> str:
    if key is not None:
        return f"{file}#{key}"
    return f"{file}, {unit} {number}" if unit else file

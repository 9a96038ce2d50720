"""From a split's files to the cache's entries, a few rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from trainkit.data.text.cache import Entry
from trainkit.data.text.columns import Columns, as_text
from trainkit.data.text.encoder import Encoder, Parsed
from trainkit.data.text.layout import SPLITS, TEXT_SPLIT_NAMES
from trainkit.data.text.rows import BadRow, Rows, open_rows
from trainkit.data.text.tokenizers import Tokenization, UnknownCharacter
from trainkit.foundations import pulse

_ROWS_AT_ONCE = 256
Place = Callable[[int, int], str]
"""Names a row, given its file and number."""


class Found(NamedTuple):
    """A row that is yet to be tokenised."""

    parsed: Parsed
    file: int
    number: int
    group: str = ""
    split: int = -1


@dataclass(frozen=True)
class Reader:
    encoder: Encoder
    encoding: str | None = None
    split_column: str | None = None
    group_column: str | None = None

    def rows_of(self, path: Path, file: int) -> Iterator[Found | str]:
        return self.parsed(open_rows(path, self.encoder.is_header, self.encoding), file)

    def parsed(self, rows: Rows, file: int) -> Iterator[Found | str]:
        """A text stands for each bad row."""
        columns = Columns(rows)
        parse = self.encoder.parser(columns)
        split = columns.find("data.split_column", self.split_column, ("split",))
        group = columns.find("data.group_column", self.group_column)
        for row in rows:
            try:
                if row.problem:
                    raise BadRow(row.problem)
                yield Found(parse(row.values), file, row.number, _group(row.values, group), _split(row.values, split))
            except BadRow as problem:
                yield f"{rows.place(row.number)}: {problem}"

    def tokenised(
        self,
        rows: Iterable[Found | str],
        place: Place,
        tokenization: Tokenization,
        at_once: int = _ROWS_AT_ONCE,
    ) -> Iterator[Entry | str]:
        rows = iter(rows)
        while chunk := list(islice(rows, at_once)):
            pulse.tick()
            yield from (row for row in chunk if isinstance(row, str))
            yield from self._entries([row for row in chunk if not isinstance(row, str)], place, tokenization)

    def _entries(self, rows: list[Found], place: Place, tokenization: Tokenization) -> Iterator[Entry | str]:
        try:
            samples = self.encoder.tokenise([row.parsed.content for row in rows], tokenization)
        except (BadRow, UnknownCharacter) as problem:
            if len(rows) == 1:
                yield f"{place(rows[0].file, rows[0].number)}: {problem}"
                return
            for row in rows:  # to find which
                yield from self._entries([row], place, tokenization)
            return
        for row, sample in zip(rows, samples, strict=True):
            sample.labels = row.parsed.labels
            yield Entry(sample, row.file, row.number, row.parsed.identity, row.group, row.split)


def _group(values: Mapping[str, Any], title: str | None) -> str:
    if title is None:
        return ""
    if group := as_text(values.get(title), title).strip():
        return group
    raise BadRow("the group is empty. Give each row one.")


def _split(values: Mapping[str, Any], title: str | None) -> int:
    if title is None:
        return -1
    name = as_text(values.get(title), title).strip()
    if name.lower() not in TEXT_SPLIT_NAMES:
        raise BadRow(f"the {title} {name!r} is not train, val or test. Correct it, or rename the column.")
    return SPLITS.index(TEXT_SPLIT_NAMES[name.lower()])

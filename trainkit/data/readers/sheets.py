"""CSV, TSV and Excel files as people save them: with notes above the header, blank rows, and any separator."""

import csv
import datetime
import functools
import itertools
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trainkit.data.readers.rows import Damaged, ReadOptions, Row, Rows, TextFileRows
from trainkit.data.spelling import clean_cell, simplified
from trainkit.foundations.errors import UsageError, in_brief, listing, suggest

_MOST_ROWS_ABOVE_THE_DATA = 50
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_TOO_MANY_CELLS = "there are more cells than the header has. Put quotes around a value that contains the separator."


class _TopRow(NamedTuple):
    """One of the first rows, cleaned."""

    number: int
    cells: list[str]
    first_line: int = 0
    end_line: int = 0

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class _Start(NamedTuple):
    header: list[str] | None
    width: int
    number: int
    """Of the first row of data."""
    line: int
    """How many lines of the file stand above it."""


class _Sheet(Rows):
    def _begin(self, start: _Start) -> None:
        self._start = start
        self.has_header = start.header is not None
        self.header = start.header or [str(number + 1) for number in range(start.width)]

    @abstractmethod
    def _records(self) -> Iterator[tuple[int, list[Any]]]:
        """The number and the cells of each row below the header."""

    def __iter__(self) -> Iterator[Row]:
        columns, width = self.columns, len(self.header)
        gaps: list[Row] = []
        for number, cells in self._records():
            filled = [text for cell in cells if (text := str(cell).strip())]
            if not filled:
                # In a table of one column, a blank row above another is an empty cell.
                gaps += [Row(number, {columns[0]: ""})] * (width == 1)
            elif not self._is_no_data(cells, filled):
                yield from gaps
                gaps.clear()
                is_too_wide = any(str(cell).strip() for cell in cells[width:])
                by_name = dict(itertools.zip_longest(columns, cells[:width], fillvalue=""))
                yield Row(number, by_name, _TOO_MANY_CELLS if is_too_wide else None)

    def _is_no_data(self, cells: list[Any], filled: list[str]) -> bool:
        """A Markdown fence, a comment in a list of files, or the header again, as joined files have it."""
        first = str(cells[0])
        if len(filled) == 1 and len(self.header) > 1 and re.fullmatch(r"```\w*", first.strip()):
            return True
        is_comment = first == "#" if self.delimiter == " " else len(filled) == 1 and first.startswith("#")
        if is_comment and self.options.is_data:
            return True
        names = self._names
        return len(names) == len(filled) > 1 and all(simplified(a) == b for a, b in zip(filled, names, strict=True))

    @functools.cached_property
    def _names(self) -> list[str]:
        return [simplified(name) for name in self.header if name] if self.has_header else []


class Delimited(_Sheet, TextFileRows):
    def __init__(self, path: Path, name: str, options: ReadOptions) -> None:
        super().__init__(path, name, options)
        csv.field_size_limit(2**31 - 1)  # the row's length is limited instead
        top = list(itertools.islice(self._lines(), 2 * _MOST_ROWS_ABOVE_THE_DATA))
        declared = _DECLARED_DELIMITER.fullmatch(top[0]) if top else None
        delimiters = declared[1] if declared else "\t,;|" if name.lower().endswith(".tsv") else ",;\t|"
        readings = {delimiter: _top_rows(top, delimiter, int(bool(declared))) for delimiter in delimiters}
        found = _recognised(readings, options)
        # Spaces come last, as they also stand inside names and labels.
        if not found and options.is_data and (start := _between_spaces(_top_rows(top, " ", 0), options)):
            found = " ", start
        self.delimiter, start = found or _first_row(readings, name)
        self._begin(start)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        return self._parsed(self._quoting)

    @functools.cached_property
    def _quoting(self) -> Any:
        """Many programs write tabs without any quoting, and then a text may well begin with a quote."""
        if self.delimiter != "\t" or self.options.is_data:
            return csv.QUOTE_MINIMAL
        try:
            quoted_rows = sum(1 for _ in self._parsed(csv.QUOTE_MINIMAL))
        except UsageError:
            return csv.QUOTE_NONE
        rows, widths = 0, set()
        for _, cells in self._parsed(csv.QUOTE_NONE):
            rows += 1
            widths.add(len(cells) or len(self.header))
        quotes_join_whole_rows = quoted_rows < rows and len(widths) == 1 and widths != {1}
        return csv.QUOTE_NONE if quotes_join_whole_rows else csv.QUOTE_MINIMAL

    def _parsed(self, quoting: Any) -> Iterator[tuple[int, list[str]]]:
        number, length = self._start.number, 0

        def lines() -> Iterator[str]:
            nonlocal length
            for line in itertools.islice(self._lines(), self._start.line, None):
                length += len(line)
                if length > self.options.max_row_length:
                    raise UsageError(f"{self.name}, row {number}: {self.options.too_long}")
                yield line

        # Free text is parsed strictly, since a stray quote would otherwise swallow the rows that follow it.
        is_free_text = self.options.is_data is None
        dialect: dict[str, Any] = {"strict": is_free_text, "skipinitialspace": not is_free_text}
        try:
            for cells in csv.reader(lines(), delimiter=str(self.delimiter), quoting=quoting, **dialect):
                yield number, cells
                number, length = number + 1, 0
        except csv.Error:
            fix = 'Put the text in quotes, and double those in it ("").'
            raise UsageError(f"{self.name}, row {number}: the quotes do not match. {fix}") from None


class Workbook(_Sheet):
    """The sheet that `data.sheet` names, or else the only one with the columns that are needed."""

    def __init__(self, path: Path, name: str, options: ReadOptions) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        super().__init__(name, options)
        try:
            with CalamineWorkbook.from_path(path) as book:
                if options.sheet is not None and options.sheet not in book.sheet_names:
                    choices = suggest(options.sheet, book.sheet_names)
                    raise UsageError(f"data.sheet: {name} has no sheet {options.sheet!r}. {choices}")
                wanted = book.sheet_names if options.sheet is None else [options.sheet]
                sheets = {one: book.get_sheet_by_name(one).to_python(skip_empty_area=False) for one in wanted}
        except (CalamineError, OSError) as error:
            raise Damaged(in_brief(error)) from None
        tops = {one: _top_of_sheet(rows) for one, rows in sheets.items()}
        fitting = [found for one, top in tops.items() if (found := _recognised({one: top}, options))]
        if len(fitting) > 1:
            both = listing(one for one, _ in fitting)
            raise UsageError(f"{name} has data on the sheets {both}. Keep one, or choose with data.sheet=.")
        sheet, start = fitting[0] if fitting else _first_row(tops, name)
        self._rows = sheets[sheet]
        self._begin(start)

    def _records(self) -> Iterator[tuple[int, list[Any]]]:
        for number, cells in enumerate(self._rows[self._start.number - 1 :], self._start.number):
            yield number, list(map(_as_shown, cells))


def _as_shown(cell: Any) -> Any:
    """A workbook keeps every number as a float."""
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _top_of_sheet(rows: Sequence[Sequence[Any]]) -> list[_TopRow]:
    top = enumerate(rows[:_MOST_ROWS_ABOVE_THE_DATA], 1)
    return _without_blank(_TopRow(number, [clean_cell(str(_as_shown(one))) for one in cells]) for number, cells in top)


def _top_rows(lines: list[str], delimiter: str, hidden_lines: int) -> list[_TopRow]:
    shown = lines[hidden_lines:] if delimiter != " " else [line.strip() for line in lines]
    reader = csv.reader(shown, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], hidden_lines
    with suppress(csv.Error):
        for number, cells in enumerate(reader, 1):
            rows.append(_TopRow(number, list(map(clean_cell, cells)), line, line := hidden_lines + reader.line_num))
    return _without_blank(rows)


def _without_blank(rows: Iterable[_TopRow]) -> list[_TopRow]:
    return [row for row in rows if row.filled][:_MOST_ROWS_ABOVE_THE_DATA]


def _recognised(readings: Mapping[str, list[_TopRow]], options: ReadOptions) -> tuple[str, _Start] | None:
    """The reading in which the header comes first. Without a known header, it is the row above the data."""
    fewest_cells = 2 if options.is_data else 1
    for fits in filter(None, (options.is_header, options.is_data)):
        found = [
            (row.first_line or row.number - 1, -row.filled, order, place, reading)
            for order, (reading, rows) in enumerate(readings.items())
            for place, row in enumerate(rows)
            if row.filled >= fewest_cells and fits(row.cells)
        ]
        if found:
            *_, place, reading = min(found)
            row, above = readings[reading][place], readings[reading][place - 1]
            if fits is options.is_header:
                return reading, _below(row)
            header = above.cells if place and above.filled > 1 else None
            return reading, _Start(header, len(row.cells), row.number, row.first_line)
    return None


def _first_row(readings: Mapping[str, list[_TopRow]], name: str) -> tuple[str, _Start]:
    """It stands in for a header that was not recognised, so that a message can list the columns."""
    found = [(reading, row) for reading, rows in readings.items() for row in rows[:1]]
    if not found:
        raise UsageError(f"{name} is empty.")
    reading, row = max(found, key=lambda one: one[1].filled)
    return reading, _below(row)


def _below(header: _TopRow) -> _Start:
    return _Start(header.cells, len(header.cells), header.number + 1, header.end_line)


def _between_spaces(rows: list[_TopRow], options: ReadOptions) -> _Start | None:
    """A note has spaces too, so the row above the data is a header only if it has as many cells."""
    assert options.is_data and options.is_header
    first = next((place for place, row in enumerate(rows) if row.filled > 1 and options.is_data(row.cells)), None)
    if first is None:  # the paths may lack their extensions
        headers = [place for place, row in enumerate(rows[:-1]) if row.filled > 1 and options.is_header(row.cells)]
        first = next((place + 1 for place in headers if rows[place].filled == rows[place + 1].filled), None)
    if first is None:
        return None
    header = [name for name in rows[first - 1].cells if name != "#"] if first else []
    width = max(row.filled for row in rows[first:] if row.cells[0] != "#")
    is_header = len(header) == width or (1 < len(header) < width and options.is_header(header))
    return _Start(header if is_header else None, rows[first].filled, rows[first].number, rows[first].first_line)

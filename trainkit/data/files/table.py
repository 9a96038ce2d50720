"""Reads a table, as spreadsheets and scripts save them, into rows of text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainkit.data.files.scanning import composed
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.text_files import read_text

Row = tuple[int, list[str]]
Recogniser = Callable[[list[str]], bool]
_MOST_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\s*\n', re.IGNORECASE)
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))


def simplified(title: str) -> str:
    """`File Name`, `file_name` and `filename` are one title."""
    return re.sub(r"[\W_]", "", title.casefold())


@dataclass(frozen=True)
class Table:
    path: Path
    titles: list[str]
    rows: list[Row]
    """With their line numbers. Each has a cell for each title."""
    delimiter: str = ","

    def error(self, line: int, column: int, problem: str) -> UsageError:
        return UsageError(f"{self.path}, row {line}, column {self.titles[column] or column + 1}: {problem}")

    def column(self, key: str, given: str | None, usual: Sequence[str] = ()) -> int | None:
        """The column that the config `key` names, or else the only one with a usual title."""
        wanted = usual if given is None else [simplified(given)]
        found = [position for position, title in enumerate(self.titles) if title and simplified(title) in wanted]
        found = [position for position in found if self.titles[position] == given] or found
        if len(found) > 1:
            titles = " and ".join(f"{self.titles[position]} (column {position + 1})" for position in found)
            raise UsageError(f"{self.path} has both {titles}. Choose with {key}=, or rename one.")
        if given is not None and not found:
            raise UsageError(f"{key}: {self.path} has no column {given!r}. {suggest(given, filter(None, self.titles))}")
        return found[0] if found else None


def read_table(
    path: Path,
    is_header: Recogniser,
    is_data: Recogniser,
    encoding: str | None = None,
    wanted_header: str = "`path,label`. Add one, or set data.path_column and data.label_column.",
) -> Table:
    """Rows above the header are titles and notes. Without a known header, it is the row above the data."""
    text = _text_of(path, encoding)
    declared = _DECLARED_DELIMITER.match(text)
    candidates = {delimiter: _parse(text, delimiter) for delimiter in (declared[1] if declared else _DELIMITERS)}
    for recognise, titled in (is_header, True), (is_data, False):
        starts = [
            (position, rows, delimiter)
            for delimiter, rows in candidates.items()
            for position, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS])
            if _filled(cells) > 1 and recognise(cells)
        ]
        if starts:
            position, rows, delimiter = min(starts, key=lambda start: start[1][start[0]][0])
            if titled:
                return _table(path, rows[position][1], rows[position + 1 :], delimiter)
            above = rows[position - 1][1] if position else []
            return _table(
                path, above if _filled(above) > 1 else [""] * len(rows[position][1]), rows[position:], delimiter
            )
    # Spaces come last, as they also stand inside titles, names and labels.
    if not declared and (table := _space_separated(path, text, is_header, is_data)):
        return table
    raise UsageError(f"{path} has no header such as {wanted_header}")


def read_prose_table(
    path: Path, is_header: Recogniser, encoding: str | None = None, allows_no_rows: bool = False
) -> Table:
    """For cells of free text, which stay as they are. A row may have fewer or more cells than there are titles.

    Without a known header, the first row is taken for one, so that a message can list the titles.
    """
    text = _text_of(path, encoding)
    declared = _DECLARED_DELIMITER.match(text)
    delimiters = declared[1] if declared else "\t,;|" if path.suffix.lower() == ".tsv" else _DELIMITERS
    top = "\n".join(text.split("\n", _MOST_TITLE_ROWS)[:_MOST_TITLE_ROWS])
    rows = [(line, cells, delimiter) for delimiter in delimiters for line, cells in _parse(top, delimiter)]
    headers = [row for row in rows if is_header(row[1])] or [row for row in rows if row[0] > bool(declared)]
    if not headers:
        raise UsageError(f"{path} is empty.")
    start, titles, delimiter = min(headers, key=lambda row: (row[0], -_filled(row[1])))
    below = io.StringIO("".join(text.split("\n", start)[start:]))
    kept = []
    for line, cells in _prose_rows(path, below, delimiter, start):
        while len(cells) > len(titles) and not cells[-1].strip():
            cells.pop()
        is_header_again = len(titles) > 1 and list(map(simplified, cells[:3])) == list(map(simplified, titles[:3]))
        if any(cell.strip() for cell in cells) and not is_header_again:
            kept.append((line, cells))
    if not kept and is_header(titles) and not allows_no_rows:
        raise UsageError(f"{path} has a header but no rows.")
    return Table(path, titles, kept)


def _prose_rows(path: Path, below: io.StringIO, delimiter: str, lines_above: int) -> list[Row]:
    """Strictly, since a stray quote would otherwise swallow the rows that follow it."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    # Many programs write tabs without any quoting, and then a text may well begin with a quote.
    readings = []
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE) if delimiter == "\t" else (csv.QUOTE_MINIMAL,):
        below.seek(0)
        reader = csv.reader(below, delimiter=delimiter, quoting=quoting, strict=True)
        rows, line = [], lines_above + 1
        with suppress(csv.Error):
            for cells in reader:
                rows.append((line, cells))
                line = lines_above + reader.line_num + 1
            readings.append(rows)
    if not readings:
        raise UsageError(
            f'{path}, line {line}: the quotes do not match. Put the text in quotes, and double those in it ("").'
        )
    quoted, unquoted = readings[0], readings[-1]
    widths = {len(cells) for _, cells in unquoted if cells}
    quotes_join_whole_rows = len(quoted) < len(unquoted) and len(widths) == 1 and widths != {1}
    return unquoted if quotes_join_whole_rows else quoted


def _text_of(path: Path, encoding: str | None) -> str:
    refuse_workbook(path)
    text = read_text(path, encoding, "data.encoding")
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    return text


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{path} is a workbook. Save the sheet as CSV.")


def _space_separated(path: Path, text: str, is_header: Recogniser, is_data: Recogniser) -> Table | None:
    rows = _parse(re.sub(r"(?m)(?<![^\S\n])[^\S\n]+$", "", text), " ")
    top = [cells for _, cells in rows[:_MOST_TITLE_ROWS]]
    first = next((position for position, cells in enumerate(top) if len(cells) > 1 and is_data(cells)), None)
    if first is None:  # the paths may lack their extensions
        headers = [position for position, cells in enumerate(top[:-1]) if len(cells) > 1 and is_header(cells)]
        first = next((position + 1 for position in headers if len(top[position]) == len(top[position + 1])), None)
    if first is None:
        return None
    above = top[first - 1] if first else []
    titles = above[1:] if above[:1] == ["#"] else above
    width = max(len(cells) for cells in top[first:] if cells is top[first] or cells[0] != "#")
    if len(titles) != width and not (1 < len(titles) < width and is_header(titles)):
        titles = [""] * len(top[first])
    return _table(path, titles, [(line, cells) for line, cells in rows[first:] if cells[0] != "#"], " ")


def _parse(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, [clean_cell(cell) for cell in cells]))
            line = reader.line_num + 1
    except csv.Error:  # a quote that never closes
        rows.append((line, ["\n"]))
    return [(line, cells) for line, cells in rows if any(cells)]


def clean_cell(cell: str) -> str:
    cell = cell.translate(_INVISIBLE).replace("\N{NO-BREAK SPACE}", " ").strip()
    kept_as_text = re.fullmatch(r'="(.*)"', cell)  # how spreadsheets are told to keep leading zeros
    return composed(kept_as_text[1] if kept_as_text else cell)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _table(path: Path, titles: list[str], rows: list[Row], delimiter: str) -> Table:
    kept = []
    for line, cells in rows:
        is_comment = cells[0].startswith(("#", "```")) and _filled(cells) == 1
        if is_comment or list(map(simplified, filter(None, cells))) == list(map(simplified, filter(None, titles))):
            continue
        if any(cells[len(titles) :]):
            raise UsageError(
                f"{path}, row {line}, column {len(titles) + 1}: there are more cells than the header has. "
                "Put quotes around a value that contains the separator."
            )
        kept.append((line, (cells + [""] * len(titles))[: len(titles)]))
    if not kept:
        raise UsageError(f"{path} has a header but no rows.")
    return Table(path, titles, kept, delimiter)

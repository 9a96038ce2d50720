"""Plain text files as rows: one for the whole file, one for each line, or pieces of a long document."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from trainkit.data.readers.rows import Row, TextFileRows

_CHARACTERS_IN_A_PIECE = 1 << 17


class Piece(NamedTuple):
    text: str
    begins: bool = True
    ends: bool = True
    """Whether it is the first of its document, and whether the last."""


class _PlainText(TextFileRows):
    unit = "line"
    header = ["text"]


class LabelledFile(_PlainText):
    """One text, whose label is the name of its folder."""

    unit = ""
    header = ["text", "label"]

    def __iter__(self) -> Iterator[Row]:
        text = ""
        for line in self._lines():
            if len(text := text + line) > self.options.max_row_length:
                break
        yield Row(1, {"text": text.removesuffix("\n"), "label": PurePosixPath(self.name).parent.name})


class Lines(_PlainText):
    def __iter__(self) -> Iterator[Row]:
        for number, line in self._numbered_lines():
            if line.strip():
                yield Row(number, {"text": line.removesuffix("\n")})


class Pieces(_PlainText):
    """A file is one document. It is cut between lines, where a tokenizer would cut it too."""

    def __iter__(self) -> Iterator[Row]:
        lines: list[str] = []
        size, first, number, begins = 0, 1, 1, True
        for line in self._lines(_CHARACTERS_IN_A_PIECE):
            if size >= _CHARACTERS_IN_A_PIECE and line.strip():
                yield Row(first, {"text": Piece("".join(lines), begins, ends=False)})
                lines, size, first, begins = [], 0, number, False
            lines.append(line)
            size += len(line)
            number += line.endswith("\n")
        if text := "".join(lines):
            yield Row(first, {"text": Piece(text, begins)})

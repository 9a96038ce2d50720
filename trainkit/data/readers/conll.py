"""CoNLL columns: a token and its tag on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterator
from pathlib import Path

from trainkit.data.readers.rows import ReadOptions, Row, TextFileRows

CONLL = (".conll", ".tsv", ".iob", ".iob2", ".bio", ".txt")
TAG = re.compile(r"O|(?P<prefix>[BIESLU])-(?P<label>\S.*)")


class ConllRows(TextFileRows):
    """A row is a sentence, numbered by its first line. Its cells are lists."""

    unit = "line"

    def __init__(self, path: Path, name: str, options: ReadOptions) -> None:
        super().__init__(path, name, options)
        width = next((len(lines[0]) for _, lines in self._sentences()), 2)
        self.header = ["tokens", *(f"column_{number}" for number in range(2, width)), "tags"]

    def __iter__(self) -> Iterator[Row]:
        width = len(self.header)
        for first, lines in self._sentences():
            if odd := next((fields for fields in lines if len(fields) != width), None):
                problem = f"{' '.join(odd)!r:.60} is not {width} columns, with a token first and a tag last."
                yield Row(first + lines.index(odd), {}, problem)
            else:
                yield Row(first, dict(zip(self.header, map(list, zip(*lines, strict=True)), strict=True)))

    def _sentences(self) -> Iterator[tuple[int, list[list[str]]]]:
        first, lines = 0, list[list[str]]()
        for number, line in self._numbered_lines():
            line = line.rstrip(" \t\r\n")
            fields = (
                [one.strip(" ") for one in line.split("\t")] if "\t" in line else list(filter(None, line.split(" ")))
            )
            if not line or line.startswith("-DOCSTART-"):
                if lines:
                    yield first, lines
                lines = []
            elif lines or not line.startswith("#") or "\t" in line or TAG.fullmatch(fields[-1]):  # else a comment
                first = first if lines else number
                lines.append(fields)
        if lines:
            yield first, lines

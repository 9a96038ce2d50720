"""`data=corpus`: running text, cut into windows in which every token is scored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trainkit.data.bundle import Data
from trainkit.data.info import DataInfo
from trainkit.data.inputs.texts import Prompts
from trainkit.data.text import cache as caching
from trainkit.data.text.cache import Entry
from trainkit.data.text.columns import SPARE_TEXT_TITLES, TEXT_TITLES, Columns, Titles, has_title, text_in
from trainkit.data.text.encoder import Encoder, Parsed, Parser
from trainkit.data.text.reading import Found, Reader
from trainkit.data.text.rows import PLAIN, places_in
from trainkit.data.text.samples import Sample
from trainkit.data.text.source import Files, TextSource
from trainkit.data.text.splits import Cached
from trainkit.data.text.tokenizers import Characters, Tokenization, Tokenizer
from trainkit.data.text.windows import Windows
from trainkit.foundations import files, pulse, terminal
from trainkit.foundations.arguments import BelowOne, PositiveInt
from trainkit.foundations.errors import UsageError
from trainkit.foundations.text_files import read_lines

_CHARACTERS_IN_A_PIECE = 1 << 17
_PIECES_AT_ONCE = 16


class Piece(NamedTuple):
    text: str
    begins_a_document: bool = True
    ends_a_document: bool = True


@dataclass(frozen=True)
class CorpusEncoder(Encoder):
    text_column: Titles = None

    def is_header(self, cells: list[str]) -> bool:
        return has_title(cells, self.text_column, TEXT_TITLES, SPARE_TEXT_TITLES)

    def parser(self, columns: Columns) -> Parser:
        titles = columns.require("data.text_column", self.text_column, TEXT_TITLES, SPARE_TEXT_TITLES)

        def parse(values: Mapping[str, Any]) -> Parsed:
            if all(isinstance(cell := values.get(title), str) and not cell.strip() for title in titles):
                return Parsed(Piece("", False, False), "")  # as between WikiText's paragraphs
            text = text_in(values, titles)
            return Parsed(Piece(text), text)

        return parse

    def tokenise(self, contents: Sequence[Piece], tokenization: Tokenization) -> list[Sample]:
        tokenizer = tokenization.tokenizer
        if tokenizer.end_id is None:
            encoded = tokenizer.encode([with_line_end(piece) for piece in contents])
        else:
            bare = tokenizer.encode([piece.text for piece in contents])
            encoded = [
                ids + [tokenizer.end_id] * piece.ends_a_document for ids, piece in zip(bare, contents, strict=True)
            ]
        opened = [
            tokenizer.opening * piece.begins_a_document + ids for ids, piece in zip(encoded, contents, strict=True)
        ]
        return [Sample(ids, len(ids)) for ids in opened]


@dataclass(kw_only=True)
class Corpus(TextSource):
    """Plain text files, or a document in each row of CSV, TSV, JSON Lines or Parquet.

    Args:
        tokenizer: `characters`, a Hugging Face name or folder, or a trainkit weights file.
            By default the model's own, or characters if it has none.
        max_length: Tokens in a window, and so the model's context. By default 128.
        val_fraction: Share at the text's end that is held out when there is no validation split; 0 for none.
        text_column: By default, the one with a title such as text or content. Those in a list are joined.
    """

    tokenizer: str | None = None
    max_length: PositiveInt | None = None
    val_fraction: BelowOne = 0.1
    text_column: Titles = None

    takes_plain_text = True
    usual_max_length = 128

    def reader(self) -> Reader:
        return Reader(CorpusEncoder(self.text_column), self.encoding)

    def entries(self, paths: Sequence[Path], tokenization: Tokenization) -> Iterator[Entry | str]:
        return self.reader().tokenised(self._pieces(paths), places_in(paths), tokenization, _PIECES_AT_ONCE)

    def choose_tokenizer(self, found: Files) -> Tokenizer:
        if self.tokenizer == "characters" or not (self.tokenizer or self.expected_text):
            return Characters(self.characters([path for paths in found.values() for path in paths]))
        return super().choose_tokenizer(found)

    def assemble(self, caches: Mapping[str | None, Cached], tokenization: Tokenization) -> Data:
        spans = {name or "train": (cached, range(cached.cache.token_count)) for name, cached in caches.items()}
        fingerprint = "".join(cached.cache.fingerprint for cached in caches.values())
        if self.known and None in caches and self.known.fingerprint != fingerprint:
            terminal.warn("This text differs from the run's and has no splits, so all of it is evaluated.")
            spans = {"val": spans["train"]}
        elif "train" in spans and "val" not in spans and self.val_fraction:
            cached, whole = spans["train"]
            cut = int(len(whole) * (1 - self.val_fraction))
            spans |= {"train": (cached, whole[:cut]), "val": (cached, whole[cut:])}
        for name, (_, span) in spans.items():
            if len(span) < 2:
                raise UsageError(f"The {name} text has {len(span)} token(s), which is too few. Check data.root.")
        splits = {name: Windows(*spans[name], tokenization, shifts=name == "train") for name in spans}
        return Data(
            splits.get("train"),
            splits.get("val"),
            splits.get("test"),
            info=DataInfo(fingerprint=fingerprint),
            input=Prompts(tokenization, self.text_column, self.encoding),
        )

    def _pieces(self, paths: Sequence[Path]) -> Iterator[Found | str]:
        for file, path in enumerate(paths):
            if path.suffix.lower() in PLAIN:
                yield from _plain_pieces(path, file, self.encoding)
                continue
            for row in self.reader().rows_of(path, file):
                if isinstance(row, Found) and row.split > 0:
                    raise UsageError(f"{path} has a split column, which a corpus cannot follow. Divide the file.")
                yield row

    def characters(self, paths: list[Path]) -> str:
        """Of all splits, sorted. They are cached too, as finding them takes a pass over the text."""
        record = caching.folder_for(self.cache_home(), paths, self.reader()) / "characters.json"
        state = caching.state_of(paths)
        if (stored := files.read_json(record)).get("state") == state:
            return stored["characters"]
        found: set[str] = set()
        for row in self._pieces(paths):
            pulse.tick()
            found.update(with_line_end(row.parsed.content) if isinstance(row, Found) else "")
        characters = "".join(sorted(found))
        files.write_json(record, {"state": state, "characters": characters})
        return characters


def _plain_pieces(path: Path, file: int, encoding: str | None) -> Iterator[Found]:
    """A file is one document. It is cut between lines, where a tokenizer would cut it too."""
    lines: list[str] = []
    size = 0
    first = number = 1
    begins = True
    for line in read_lines(path, encoding, "data.encoding", most_characters=_CHARACTERS_IN_A_PIECE):
        if size >= _CHARACTERS_IN_A_PIECE and line.strip():
            text = "".join(lines)
            yield Found(Parsed(Piece(text, begins, ends_a_document=False), text), file, first)
            lines, size, first = [], 0, number
            begins = False
        lines.append(line)
        size += len(line)
        number += line.endswith("\n")
    if text := "".join(lines):
        yield Found(Parsed(Piece(text, begins), text), file, first)


def with_line_end(piece: Piece) -> str:
    """For a tokenizer that has no end token."""
    return piece.text + "\n" * (piece.ends_a_document and not piece.text.endswith("\n"))

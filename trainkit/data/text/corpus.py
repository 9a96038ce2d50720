"""`data=corpus`: running text, cut into windows in which every token is scored."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainkit.data.bundle import Data
from trainkit.data.cache import Entry, key_for, scratch_beside
from trainkit.data.columns.base import Binding, Cells, Names
from trainkit.data.columns.text import Text, joined, texts_in
from trainkit.data.info import DataInfo
from trainkit.data.inputs.texts import Prompts
from trainkit.data.readers.formats import PLAIN
from trainkit.data.readers.locating import ShardFile
from trainkit.data.readers.plain_text import Piece, Pieces
from trainkit.data.readers.rows import ReadOptions, Rows
from trainkit.data.splits import TRAIN
from trainkit.data.table import SampleTable, Schema
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.samples import Sample
from trainkit.data.text.source import Stores, TextSource
from trainkit.data.text.tokenising import Findings, TextReader
from trainkit.data.text.tokenizers import Characters, Tokenization, Tokenizer
from trainkit.data.text.windows import Windows
from trainkit.foundations import terminal
from trainkit.foundations.arguments import BelowOne, PositiveInt
from trainkit.foundations.errors import UsageError


@dataclass(frozen=True)
class Document(Text):
    """A value is a `Piece`."""

    arrow_type = pa.struct({"text": pa.large_string(), "begins": pa.bool_(), "ends": pa.bool_()})

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        sources = rows.columns if isinstance(rows, Pieces) else self.sources(rows, taken)

        def parse(cells: Cells) -> Piece:
            if isinstance(piece := cells.get(sources[0]), Piece):
                return piece
            if all(isinstance(cell := cells.get(column), str) and not cell.strip() for column in sources):
                return Piece("", False, False)  # as between WikiText's paragraphs
            return Piece(joined(texts_in(cells, sources)))

        return Binding(sources, parse)


@dataclass(frozen=True)
class CorpusEncoder(Encoder):
    text: Document

    endings = ((*Encoder.endings[0], *PLAIN), *Encoder.endings[1:])

    @property
    def schema(self) -> Schema:
        return {"text": self.text}

    def open(self, path: Path, options: ReadOptions, name: str) -> AbstractContextManager[Rows]:
        is_plain = name.lower().endswith(PLAIN)
        return nullcontext(Pieces(path, name, options)) if is_plain else super().open(path, options, name)

    def tokenise(self, table: SampleTable, tokenization: Tokenization) -> list[Sample]:
        tokenizer, pieces = tokenization.tokenizer, table["text"]
        closing = [] if tokenizer.end_id is None else [tokenizer.end_id]
        encoded = tokenizer.encode([piece["text"] if closing else _with_line_end(piece) for piece in pieces])
        whole = (
            tokenizer.opening * one["begins"] + ids + closing * one["ends"]
            for ids, one in zip(encoded, pieces, strict=True)
        )
        return [Sample(ids, len(ids), identity=piece["text"]) for ids, piece in zip(whole, pieces, strict=True)]


@dataclass(kw_only=True)
class Corpus(TextSource):
    """Plain text files, or a table with a document in each row.

    Documents are joined with the end token and cut into windows, so a window may attend to the document before.

    Args:
        tokenizer: `characters`, a Hugging Face name or folder, or a trainkit weights file. By default the model's own,
            or characters if it has none.
        max_length: The tokens in a window, which is the model's context length. By default 128.
        val_fraction: The share at the end of the text that is held out if there is no validation split.
        text_column: The column with the text. By default, one with a name such as text or content. The columns in a
            list are joined.
    """

    tokenizer: str | None = None
    max_length: PositiveInt | None = None
    val_fraction: BelowOne = 0.1
    text_column: Names = None

    usual_max_length = 128

    def encoder(self) -> Encoder:
        return CorpusEncoder(Document(self.text_column))

    def choose_tokenizer(self, files: Sequence[ShardFile]) -> Tokenizer:
        if self.tokenizer == "characters" or not (self.tokenizer or self.expected_text):
            return Characters(self.characters(files))
        return super().choose_tokenizer(files)

    def characters(self, files: Sequence[ShardFile]) -> str:
        """Of all splits, sorted. They are cached too, as finding them takes a pass over the text."""
        reader = self.reader()
        key = key_for("characters", reader, files)
        entry = Entry(key, 0, lambda path: path.write_bytes(characters_in(reader, files, path).encode()))
        return self._cache.mapped(entry).array.tobytes().decode()

    def assemble(self, stores: Stores, tokenization: Tokenization) -> Data:
        if any((store.records["split"] > TRAIN).any() for store in stores.values()):
            raise UsageError(f"{self.root} has a split column, which a corpus cannot follow. Divide the files.")
        spans = {name or "train": (store, range(store.token_count)) for name, store in stores.items()}
        fingerprint = "".join(store.fingerprint for store in stores.values())
        if self.saved_info and None in stores and self.saved_info.fingerprint != fingerprint:
            terminal.warn("This text differs from the run's and has no splits, so all of it is evaluated.")
            spans = {"val": spans["train"]}
        elif "train" in spans and "val" not in spans and self.val_fraction:
            store, whole = spans["train"]
            cut = int(len(whole) * (1 - self.val_fraction))
            spans |= {"train": (store, whole[:cut]), "val": (store, whole[cut:])}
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


def characters_in(reader: TextReader, files: Sequence[ShardFile], entry: Path) -> str:
    """Bad rows are passed over, since tokenising will name them."""
    tables = reader.tables(files, scratch_beside(entry), Findings())
    found: set[str] = set()
    for _, _, table in tables:
        found.update(*map(_with_line_end, table["text"]))
    return "".join(sorted(found))


def _with_line_end(piece: dict[str, Any]) -> str:
    """For a tokenizer that has no end token."""
    return piece["text"] + "\n" * (piece["ends"] and not piece["text"].endswith("\n"))

"""From a split's files to a token file, a batch of rows at a time."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainkit.data.cache import key_for, scratch_beside
from trainkit.data.columns.membership import Identifier
from trainkit.data.readers.locating import ShardFile
from trainkit.data.readers.rows import BadRow, Damaged, MissingColumn, ReadOptions, Row, Rows, TemplateLimit
from trainkit.data.shards.unpacking import fetched
from trainkit.data.table import ColumnUse, SampleTable, Schema, TypedRows, options_for
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.token_file import Facts, TokenWriter
from trainkit.data.text.tokenizers import Tokenization, UnknownCharacter
from trainkit.foundations import terminal

_LAYOUT_VERSION = 2
_MOST_PROBLEMS_KEPT = 100


@dataclass
class Findings:
    """What reading some files has shown, besides their samples."""

    problems: list[str] = field(default_factory=list)
    """The first of the rows that could not be used."""
    problem_count: int = 0
    template_limits: int = 0
    """How many of those are the chat template's fault."""
    uses: list[dict[str, Any]] = field(default_factory=list)
    """Each distinct `ColumnUse`."""
    classes: list[str] = field(default_factory=list)
    """Those that the files declare."""
    units: list[str] = field(default_factory=list)
    """For each file, what its rows are called."""
    divided_rows: int = 0
    """How many gave several samples."""
    lacks: str = ""
    """The message about a column that a test file does not have."""

    def add_problem(self, line: str) -> None:
        self.problem_count += 1
        self.problems += [line] if len(self.problems) < _MOST_PROBLEMS_KEPT else []

    def add_file(self, typed: TypedRows) -> None:
        self.units[-1] = typed.rows.unit
        self.uses += [] if (use := vars(typed.use)) in self.uses else [use]
        declared = (name for one in typed.use.used.values() for name in typed.rows.class_names.get(one[0], ()))
        self.classes = list(dict.fromkeys([*self.classes, *declared]))

    def column_uses(self) -> list[ColumnUse]:
        return [ColumnUse(**use) for use in self.uses]


@dataclass(frozen=True)
class TextReader:
    encoder: Encoder
    others: Schema
    """The columns that every kind of text may have."""
    options: ReadOptions
    in_shards: bool = False
    """Whether rows are named as a shard's samples are."""

    @property
    def schema(self) -> Schema:
        """A column that is found by its name alone takes only what the others leave."""
        last = {name: column for name, column in self.others.items() if isinstance(column, Identifier)}
        return {name: one for name, one in self.others.items() if name not in last} | {**self.encoder.schema} | last

    @contextmanager
    def rows(self, file: ShardFile, scratch: Path) -> Iterator[Rows]:
        """`scratch` is for a file that must be fetched or unpacked, and is not kept. Raises `Damaged`."""
        options = options_for(self.encoder.schema, self.options)
        with fetched(file, scratch) as path, self.encoder.open(path, options, file.name) as rows:
            rows.numbers_are_keys = self.in_shards
            yield rows

    def tables(
        self, files: Sequence[ShardFile], scratch: Path, findings: Findings
    ) -> Iterator[tuple[int, Rows, SampleTable]]:
        """Each with the number of its file."""
        for number, file in enumerate(files):
            findings.units.append("")
            try:
                with self.rows(file, scratch) as rows:
                    if rows.header or any(True for _ in rows):
                        findings.add_file(typed := TypedRows(rows, self.schema))
                        yield from ((number, rows, table) for table in typed.batches(findings.add_problem))
            except Damaged as error:
                findings.add_problem(f"{file.name}: the {'shard' if self.in_shards else 'file'} is damaged ({error}).")
            except MissingColumn as error:
                if file.split != "test":
                    raise
                findings.lacks = str(error)


@dataclass(frozen=True)
class Tokeniser:
    reader: TextReader
    tokenization: Tokenization

    @functools.cached_property
    def settings(self) -> str:
        """All that a token file depends on, besides its files."""
        return key_for("text", _LAYOUT_VERSION, self.reader, dataclasses.asdict(self.tokenization))

    def write(self, files: Sequence[ShardFile], destination: Path) -> Facts:
        findings = Findings()
        tables = self.reader.tables(files, scratch_beside(destination), findings)
        if not self.reader.in_shards:  # those have a bar for all of them
            tables = terminal.with_progress(tables, None, f"Tokenising {files[0].name}", lambda one: len(one[2]))
        with TokenWriter(destination, self.tokenization.tokenizer.vocab_size, self.reader.encoder.token_fields) as file:
            for number, rows, table in tables:
                self._add(table, rows, functools.partial(file.add, file=number), findings)
            return file.finish({"findings": vars(findings)})

    def _add(self, table: SampleTable, rows: Rows, add: Callable[..., None], findings: Findings) -> None:
        try:
            samples = self.reader.encoder.tokenise(table, self.tokenization)
        except (BadRow, UnknownCharacter) as problem:
            if len(table) == 1:
                findings.template_limits += isinstance(problem, TemplateLimit)
                findings.add_problem(f"{rows.place(Row(table['row'][0], {}, key=table['key'][0]))}: {problem}")
            for row in range(len(table)) if len(table) > 1 else ():  # to find which
                self._add(table.take([row]), rows, add, findings)
        else:
            sources = [place if sample.row is None else sample.row for place, sample in enumerate(samples)]
            findings.divided_rows += sum(count > 1 for count in Counter(sources).values())
            add(table.take(sources) if len(sources) != len(table) else table, samples)

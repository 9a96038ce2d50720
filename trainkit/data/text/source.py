"""What the kinds of text data have in common: their files, their tokenizer and their cache."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.data.bundle import Data, Source
from trainkit.data.cache import DEFAULT_LIMIT_GB, open_cache
from trainkit.data.columns.membership import SplitName
from trainkit.data.info import DataInfo
from trainkit.data.readers.locating import ShardFile, find_tables
from trainkit.data.readers.rows import MAX_ROW_LENGTH, ReadOptions
from trainkit.data.splits import VAL
from trainkit.data.table import ColumnUse, Schema
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.store import FileTokens, TokenStore
from trainkit.data.text.tokenising import TextReader, Tokeniser
from trainkit.data.text.tokenizers import Subwords, Tokenization, Tokenizer
from trainkit.foundations import tensor_files, terminal
from trainkit.foundations.arguments import BelowOne, Positive, PositiveInt
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.group import Group
from trainkit.foundations.hub import Repository

Stores = dict[str | None, TokenStore]
"""By the split that the names of their files give them."""

_MOST_PROBLEMS_SHOWN = 10


@dataclass(kw_only=True)
class TextSource(Source):
    """
    Args:
        root: A file, or a folder whose files or sub-folders have train, val and test in their names. It may be a URL,
            such as hf://datasets/NAME.
        tokenizer: A Hugging Face name or folder, or a trainkit weights file. By default, the model's own.
        encoding: The encoding of the files, such as cp1252, if they are not Unicode.
        val_fraction: The share of the samples that is held out if the data has no validation split. 0 holds out none.
        skip_unreadable: Leave out rows that cannot be used, instead of stopping.
        sheet: The sheet to read, if a workbook has several with data.
        max_row_length: A row with more characters is refused. Tokenising needs about 70 bytes of memory for each
            character.
        cache_dir: The cache folder. By default $TRAINKIT_CACHE, or ~/.cache/trainkit.
        cache_limit_gb: The size limit of the whole cache. It never takes more than half of the free disk.
    """

    saved_info: DataInfo | None = None
    continued: DataInfo | None = None
    expected_text: Tokenization | Mapping[str, Any] | None = None
    """That of the run which is continued; or else a pretrained model's `repository`, and the `longest` it takes."""

    root: str
    tokenizer: str | None = None
    max_length: PositiveInt | None = None
    encoding: str | None = None
    val_fraction: BelowOne = 0.1
    skip_unreadable: bool = False
    sheet: str | int | None = None
    max_row_length: PositiveInt = MAX_ROW_LENGTH
    cache_dir: str | None = None
    cache_limit_gb: Positive = DEFAULT_LIMIT_GB

    is_chat = False
    in_shards = False
    usual_max_length = 512
    _group = Group()
    """The ranks that load together."""

    def load(self) -> Data:
        self._cache = open_cache(self.cache_dir, self.cache_limit_gb, self._group)
        files = self.find_files()
        tokenization = self.tokenization(files)
        stores = self._checked(self.read(files, Tokeniser(self.reader(), tokenization)))
        data = self.assemble(stores, tokenization)
        has_own_val = "val" in stores or any((store.records["split"] == VAL).any() for store in stores.values())
        data.info = dataclasses.replace(data.info, text=tokenization, has_own_val=has_own_val)
        return data

    def load_on(self, group: Group) -> Data:
        self._group = group
        try:
            data = self.load()
        finally:
            del self._group
        identities = group.gather(data.identity())
        if other := next((rank for rank, identity in enumerate(identities) if identity != identities[0]), None):
            raise UsageError(f"Rank {other} finds other text in data.root than rank 0. Give every node the same copy.")
        return data

    @abstractmethod
    def encoder(self) -> Encoder: ...

    @abstractmethod
    def assemble(self, stores: Stores, tokenization: Tokenization) -> Data: ...

    def other_columns(self) -> Schema:
        return {"split": SplitName()}

    def reader(self) -> TextReader:
        sheet = None if self.sheet is None else str(self.sheet)
        options = ReadOptions(encoding=self.encoding, sheet=sheet, max_row_length=self.max_row_length)
        return TextReader(self.encoder(), self.other_columns(), options, self.in_shards)

    def find_files(self) -> list[ShardFile]:
        files, passed_over = find_tables(self.root, self.encoder().endings)
        if passed_over:
            terminal.say(f"Passed over: {listing(passed_over)}.")
        return files

    def by_split(self, files: Sequence[ShardFile]) -> dict[str | None, list[ShardFile]]:
        splits = dict.fromkeys(file.split for file in files)
        return {split: [file for file in files if file.split == split] for split in splits}

    def read(self, files: Sequence[ShardFile], tokeniser: Tokeniser) -> Stores:
        return self.stores(files, tokeniser)

    def stores(self, files: Sequence[ShardFile], tokeniser: Tokeniser) -> Stores:
        return {split: FileTokens(own, tokeniser, self._cache) for split, own in self.by_split(files).items()}

    def tokenization(self, files: Sequence[ShardFile]) -> Tokenization:
        """A run keeps the tokenizer that it began with, whatever its source holds now."""
        earlier = self.saved_info.text if self.saved_info else self.expected_text
        if isinstance(earlier, Tokenization):
            if earlier.is_chat != self.is_chat:
                raise UsageError("Use data=chats for a model that was trained on chats, and only for such a model.")
            return dataclasses.replace(earlier, max_length=self.max_length or earlier.max_length)
        if self.saved_info:
            raise UsageError("This model was not trained on text. Choose the kind of data that it had.")
        tokenizer = self.choose_tokenizer(files)
        limits = [earlier["longest"], getattr(tokenizer, "longest", None)] if earlier else []
        longest = min(filter(None, limits), default=None)
        if longest and self.max_length and self.max_length > longest:
            raise UsageError(f"data.max_length is {self.max_length}, but the model takes {longest} tokens. Lower it.")
        max_length = self.max_length or min(self.usual_max_length, longest or self.usual_max_length)
        return Tokenization(tokenizer, max_length, self.is_chat, earlier["longest"] if earlier else None)

    def choose_tokenizer(self, files: Sequence[ShardFile]) -> Tokenizer:
        if self.tokenizer and Path(self.tokenizer).is_file():
            return _tokenizer_in(Path(self.tokenizer))
        if self.tokenizer:
            return Subwords.of(Repository(self.tokenizer, key="data.tokenizer"))
        if isinstance(self.expected_text, Mapping):
            return Subwords.of(self.expected_text["repository"])
        raise UsageError("This model has no tokenizer. Choose model=hf, or name one with data.tokenizer=.")

    def judge_problems(self, problems: Sequence[str], count: int = 0, leaves_none: bool = False) -> None:
        """Stops at the rows that cannot be used, or says that they are skipped. `count` may be more than are named."""
        count = count or len(problems)
        lines = _first_lines(problems, count)
        if count and (leaves_none or not self.skip_unreadable):
            fix = "Correct them" + ", or set data.skip_unreadable=true" * (not leaves_none)
            raise UsageError(f"{count:,} row(s) cannot be used:{lines}\n{fix}.")
        if count:
            terminal.warn(f"Skipping {count:,} bad row(s):{lines}")

    def _judge_template(self, problems: Sequence[str], count: int, leaves_none: bool) -> None:
        """Like `judge_problems`, for valid rows that the chat template cannot write."""
        finding = f"The model's chat template cannot write {count:,} of the chats:{_first_lines(problems, count)}\n"
        if leaves_none or not self.skip_unreadable:
            raise UsageError(
                f"{finding}Choose a model whose template supports them (model.name), or another template."
                + " To train without them, set data.skip_unreadable=true." * (not leaves_none)
            )
        terminal.warn(f"{finding}They are skipped.")

    def _checked(self, stores: Stores) -> Stores:
        """Shows what reading them has found."""
        if "test" in stores and (lack := max(found.lacks for found in stores["test"].findings)):
            if len(stores) == 1:
                raise UsageError(lack)
            terminal.warn(
                f"The test {'shards' if self.in_shards else 'files'} are left out, as they lack a column. {lack}"
            )
            del stores["test"]
        findings = [found for store in stores.values() for found in store.findings]
        use = ColumnUse()
        for one in (one for found in findings for one in found.column_uses()):
            use.add(one)
        if use.used:
            terminal.say(str(use))
        problems = [problem for found in findings for problem in found.problems]
        is_empty = not any(map(len, stores.values()))
        count = sum(found.problem_count for found in findings)
        if count and count == sum(found.template_limits for found in findings):
            self._judge_template(problems, count, is_empty)
        else:
            self.judge_problems(problems, count, is_empty)
        if is_empty:
            raise UsageError(f"data.root: {self.root} has no rows.")
        return {split: store for split, store in stores.items() if len(store)}


def _first_lines(problems: Sequence[str], count: int) -> str:
    shown = "".join(f"\n  {problem}" for problem in problems[:_MOST_PROBLEMS_SHOWN])
    return shown + "\n  …" * (count > _MOST_PROBLEMS_SHOWN)


def _tokenizer_in(path: Path) -> Tokenizer:
    try:
        return Tokenization.from_dict(tensor_files.read(path)["data"]["text"]).tokenizer
    except (tensor_files.DamagedFile, KeyError, TypeError):
        raise UsageError(
            f"data.tokenizer: {path} is not the weights file of a text run. For a tokenizer.json, name its folder."
        ) from None

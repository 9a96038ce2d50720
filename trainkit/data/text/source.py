"""What the kinds of text data have in common: their files, their tokenizer and their cache."""

import dataclasses
import functools
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.data.bundle import Data, Source
from trainkit.data.info import DataInfo
from trainkit.data.text.cache import Entry, TokenCache, open_cache
from trainkit.data.text.columns import MissingColumn
from trainkit.data.text.layout import files_by_split
from trainkit.data.text.reading import Reader
from trainkit.data.text.rows import place_of, places_in
from trainkit.data.text.splits import Cached
from trainkit.data.text.tokenizers import Subwords, Tokenization, Tokenizer
from trainkit.foundations import files, tensor_files, terminal
from trainkit.foundations.arguments import BelowOne, PositiveInt
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.hub import Repository
from trainkit.foundations.paths import cache_folder

Files = Mapping[str | None, list[Path]]
_MOST_PROBLEMS_SHOWN = 10


@dataclass(kw_only=True)
class TextSource(Source):
    """
    Args:
        root: A file, or a folder whose files or sub-folders have train, val and test in their names.
        tokenizer: A Hugging Face name or folder, or a trainkit weights file. By default, the model's own.
        encoding: Of the files, such as cp1251, where it is neither Unicode nor Windows-1252.
        val_fraction: Share that is held out when there is no validation split; 0 for none.
        skip_unreadable: Leave out bad rows, instead of stopping.
        cache_dir: Where the tokens are kept. By default $TRAINKIT_CACHE, or ~/.cache/trainkit.
    """

    known: DataInfo | None = None
    expected_text: Tokenization | Mapping[str, Any] | None = None
    """That of the run which is continued; or else a pretrained model's `repository`, and the `longest` it takes."""

    root: str
    tokenizer: str | None = None
    max_length: PositiveInt | None = None
    encoding: str | None = None
    val_fraction: BelowOne = 0.1
    skip_unreadable: bool = False
    cache_dir: str | None = None

    takes_plain_text = False
    is_chat = False
    usual_max_length = 512

    def load(self) -> Data:
        tokenization, caches = self.tokenised_splits()
        self._refuse_bad_rows(list(caches.values()))
        data = self.assemble(caches, tokenization)
        has_own_val = "val" in caches or data.info.has_own_val
        data.info = dataclasses.replace(data.info, text=tokenization, has_own_val=has_own_val)
        return data

    def tokenised_splits(self) -> tuple[Tokenization, dict[str | None, Cached]]:
        found = files_by_split(Path(self.root).expanduser().absolute(), self.takes_plain_text)
        tokenization = self.tokenization(found)
        caches = {}
        for split, paths in found.items():
            try:
                cache = self._cache(paths, tokenization)
                caches[split] = Cached(cache, functools.partial(_place_of_row, cache, paths))
            except MissingColumn as error:
                if split != "test" or len(found) == 1:
                    raise
                terminal.warn(f"The test files are left out, as they lack a column. {error}")
        return tokenization, caches

    def load_on(self, group: Group) -> Data:
        data = self.load()
        identities = group.gather(data.identity())
        if other := next((rank for rank, identity in enumerate(identities) if identity != identities[0]), None):
            raise UsageError(f"Rank {other} finds other text in data.root than rank 0. Give every node the same copy.")
        return data

    @abstractmethod
    def reader(self) -> Reader: ...

    @abstractmethod
    def assemble(self, caches: Mapping[str | None, Cached], tokenization: Tokenization) -> Data: ...

    def entries(self, paths: Sequence[Path], tokenization: Tokenization) -> Iterator[Entry | str]:
        reader = self.reader()
        rows = (row for file, path in enumerate(paths) for row in reader.rows_of(path, file))
        return reader.tokenised(rows, places_in(paths), tokenization)

    def tokenization(self, found: Files) -> Tokenization:
        """A run keeps the tokenizer that it began with, whatever its source holds now."""
        earlier = self.known.text if self.known else self.expected_text
        if isinstance(earlier, Tokenization):
            if earlier.is_chat != self.is_chat:
                raise UsageError("A model that was trained on chats needs data=chats, and no other can take them.")
            return dataclasses.replace(earlier, max_length=self.max_length or earlier.max_length)
        if self.known:
            raise UsageError("This model was not trained on text. Choose the kind of data that it had.")
        tokenizer = self.choose_tokenizer(found)
        limits = [earlier["longest"], getattr(tokenizer, "longest", None)] if earlier else []
        longest = min(filter(None, limits), default=None)
        if longest and self.max_length and self.max_length > longest:
            raise UsageError(f"data.max_length is {self.max_length}, but the model takes {longest} tokens. Lower it.")
        max_length = self.max_length or min(self.usual_max_length, longest or self.usual_max_length)
        return Tokenization(tokenizer, max_length, self.is_chat, earlier["longest"] if earlier else None)

    def choose_tokenizer(self, found: Files) -> Tokenizer:
        if self.tokenizer and Path(self.tokenizer).is_file():
            return _tokenizer_in(Path(self.tokenizer))
        if self.tokenizer:
            return Subwords.of(Repository(self.tokenizer, key="data.tokenizer"))
        if isinstance(self.expected_text, Mapping):
            return Subwords.of(self.expected_text["repository"])
        raise UsageError("This model brings no tokenizer. Choose model=hf, or name one with data.tokenizer=.")

    def cache_home(self) -> Path:
        home = Path(self.cache_dir).expanduser() if self.cache_dir else cache_folder()
        try:
            files.check_writable(home / "text", "data.cache_dir")
        except UsageError:
            terminal.warn(f"Cannot keep a cache in {home}; data.cache_dir names another place.")
            return Path(_scratch().name)
        return home

    def _cache(self, paths: list[Path], tokenization: Tokenization) -> TokenCache:
        def entries() -> Iterator[Entry | str]:
            yield from terminal.with_progress(self.entries(paths, tokenization), None, f"Tokenising {paths[0].name}")

        settings = self.reader(), dataclasses.asdict(tokenization)
        return open_cache(self.cache_home(), paths, settings, tokenization.tokenizer.vocab_size, entries())

    def _refuse_bad_rows(self, caches: list[Cached]) -> None:
        count = sum(one.cache.problem_count for one in caches)
        problems = [problem for one in caches for problem in one.cache.problems][:_MOST_PROBLEMS_SHOWN]
        lines = "".join(f"\n  {problem}" for problem in problems) + "\n  …" * (count > len(problems))
        if count and not (self.skip_unreadable and any(len(one.cache) for one in caches)):
            raise UsageError(
                f"{count:,} row(s) cannot be used:{lines}\nCorrect them, or set data.skip_unreadable=true."
            )
        if count:
            terminal.warn(f"Skipping {count:,} bad row(s):{lines}")


def _place_of_row(cache: TokenCache, paths: Sequence[Path], row: int) -> str:
    record = cache.records[row]
    return place_of(paths[record["file"]].name, int(record["number"]))


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """It is removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="trainkit-")


def _tokenizer_in(path: Path) -> Tokenizer:
    try:
        return Tokenization.from_dict(tensor_files.read(path)["data"]["text"]).tokenizer
    except (tensor_files.DamagedFile, KeyError, TypeError):
        raise UsageError(
            f"data.tokenizer: {path} is no weights file of a text run. For a tokenizer.json, name its folder."
        ) from None

"""`data=shards` for labelled texts, chats and running text. Past the index, they take the same code as files."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trainkit.data.bundle import Data
from trainkit.data.cache import open_cache
from trainkit.data.files.node import Node
from trainkit.data.shards.index import Index
from trainkit.data.shards.labels import point_out_sorted_classes
from trainkit.data.shards.options import ShardOptions
from trainkit.data.shards.shard_set import agreed_shards, describe, refuse_other_copies, warn_if_fetched_to_validate
from trainkit.data.shards.text_index import CharacterIndexer, TextIndexer
from trainkit.data.shards.text_store import ShardTokens
from trainkit.data.text.chats import Chats
from trainkit.data.text.corpus import Corpus
from trainkit.data.text.labelled import LabelledText
from trainkit.data.text.source import TextSource
from trainkit.data.text.splits import Cached
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations import terminal
from trainkit.foundations.arguments import Positive
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group


@dataclass(kw_only=True)
class TextShards(ShardOptions, TextSource):
    """
    Args:
        encoding: Of the text files in a tar, such as cp1252, where it is not Unicode.
        cache_limit_gb: The most that the tokens may take. They never take more than half of the free disk.
    """

    cache_limit_gb: Positive = 32.0

    _group = Group()
    """The ranks that load together."""

    def load_on(self, group: Group) -> Data:
        self._group = group
        try:
            return self.load()
        finally:
            del self._group

    def load(self) -> Data:
        data = super().load()
        warn_if_fetched_to_validate(data)
        if data.train and not self.known and (labels := data.train.labels()) is not None:
            point_out_sorted_classes(labels, data.train.sharding.bounds, self.window)
        return data

    def tokenised_splits(self) -> tuple[Tokenization, dict[str | None, Cached]]:
        node = Node(self._group, Path(self.root).expanduser())
        self._files = agreed_shards(self.root, node)
        if any(shard.split for shard in self._files):
            self._files = [dataclasses.replace(shard, split=shard.split or "train") for shard in self._files]
        self._cache_of_shards = open_cache(self.cache_dir, self.cache_limit_gb, self._group)
        tokenization = self.tokenization({})
        indexer = TextIndexer(self.reader(), tokenization, self._cache_of_shards)
        index = self._completed_index(indexer)
        stores = {
            split: ShardTokens([shard for shard in self._files if shard.split == split], index, indexer, self.window)
            for split in dict.fromkeys(shard.split for shard in self._files)
        }
        for store in stores.values():
            refuse_other_copies(store.shards.fingerprints(), node)
        describe([store.shards for store in stores.values()])
        if "test" in stores and (lack := max(facts["lacks"] for facts in stores["test"].facts)):
            if len(stores) == 1:
                raise UsageError(lack)
            terminal.warn(f"The test shards are left out, as they lack a column. {lack}")
            del stores["test"]
        if not any(len(store) or store.problem_count for store in stores.values()):
            raise UsageError(f"The shards in {self.root} have no samples.")
        return tokenization, {split: Cached(store, store.shards.name) for split, store in stores.items()}

    def _completed_index(self, indexer: TextIndexer | CharacterIndexer) -> Index:
        index = Index(self._cache_of_shards, self.index_dir, indexer.settings, indexer)
        index.complete(self._files, self._group)
        return index


@dataclass(kw_only=True)
class LabelledTextShards(TextShards, LabelledText):
    """Texts with their labels, in tar or Parquet shards. `data=shards` means this in a text classifier."""


@dataclass(kw_only=True)
class ChatShards(TextShards, Chats):
    """Conversations, or prompts and answers, in tar or Parquet shards. `data=shards` means this in place of chats."""


@dataclass(kw_only=True)
class CorpusShards(TextShards, Corpus):
    """Running text, with a document in each sample of tar or Parquet shards. `data=shards` means this for a corpus."""

    def characters(self, paths: list[Path]) -> str:
        index = self._completed_index(CharacterIndexer(self.reader(), self._cache_of_shards))
        return "".join(sorted({one for shard in self._files for one in index.read(shard, "characters")[0]}))

    def assemble(self, caches: Mapping[str | None, Cached], tokenization: Tokenization) -> Data:
        if any((cached.cache.records["split"] > 0).any() for cached in caches.values()):
            raise UsageError(f"{self.root} has a split column, which a corpus cannot follow. Divide the shards.")
        return super().assemble(caches, tokenization)

"""`data=shards` for labelled texts, chats and running text. Past the index, they take the same code as files."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainkit.data.bundle import Data
from trainkit.data.files.node import Node
from trainkit.data.readers.locating import ShardFile
from trainkit.data.shards.index import Index, Parts, key_of
from trainkit.data.shards.mixing import point_out_sorted_classes
from trainkit.data.shards.options import ShardOptions
from trainkit.data.shards.shard_set import agreed_shards, describe, refuse_other_copies, warn_if_fetched_to_validate
from trainkit.data.shards.text_store import ShardTokens, index_tokens
from trainkit.data.text.chats import Chats
from trainkit.data.text.corpus import Corpus, characters_in
from trainkit.data.text.labelled import LabelledText
from trainkit.data.text.source import Stores, TextSource
from trainkit.data.text.tokenising import Tokeniser


@dataclass(kw_only=True)
class TextShards(ShardOptions, TextSource):
    in_shards = True

    def load(self) -> Data:
        data = super().load()
        warn_if_fetched_to_validate(data)
        if data.train and not self.saved_info and (labels := data.train.labels()) is not None:
            point_out_sorted_classes(labels, data.train.sharding.bounds, self.window)
        return data

    def find_files(self) -> list[ShardFile]:
        self._node = Node(self._group, Path(self.root).expanduser())
        shards = agreed_shards(self.root, self._node)
        has_splits = any(shard.split for shard in shards)
        return [dataclasses.replace(shard, split=shard.split or "train") if has_splits else shard for shard in shards]

    def stores(self, files: Sequence[ShardFile], tokeniser: Tokeniser) -> Stores:
        index = self._index(files, tokeniser.settings, functools.partial(index_tokens, tokeniser, self._cache))
        stores = {split: ShardTokens(own, tokeniser, index, self) for split, own in self.by_split(files).items()}
        for store in stores.values():
            refuse_other_copies(store.shards.fingerprints(), self._node)
        describe([store.shards for store in stores.values()])
        return dict(stores)

    def _index(self, files: Sequence[ShardFile], settings: object, build: Callable[[ShardFile], Parts]) -> Index:
        index = Index(self._cache, self.index_dir, settings, build)
        index.complete(files, self._group)
        return index


@dataclass(kw_only=True)
class LabelledTextShards(TextShards, LabelledText):
    """Texts with their labels, in tar or Parquet shards. `data=shards` selects this for a text classifier."""


@dataclass(kw_only=True)
class ChatShards(TextShards, Chats):
    """Conversations, or prompts and answers, in tar or Parquet shards. `data=shards` selects this for a chat model."""


@dataclass(kw_only=True)
class CorpusShards(TextShards, Corpus):
    """Documents in tar or Parquet shards. `data=shards` selects this for a language model on running text."""

    def characters(self, files: Sequence[ShardFile]) -> str:
        settings = "characters", self.reader()

        def find(shard: ShardFile) -> Parts:
            """The entry stays empty, and only takes the cache's room while the shard is read."""
            read = functools.partial(characters_in, self.reader(), [shard])
            return {"characters": self._cache.make_anew(key_of(shard, settings), shard.size, read)}

        index = self._index(files, settings, find)
        return "".join(sorted({one for shard in files for one in index.read(shard, "characters")[0]}))

from dataclasses import dataclass

from trainkit.data.shards.text import TextShards
from trainkit.data.text.entities import EntityTexts


@dataclass(kw_only=True)
class EntityShards(TextShards, EntityTexts):
    """Texts with named entities, in tar or Parquet shards. `data=shards` selects this for `experiment=ner`."""

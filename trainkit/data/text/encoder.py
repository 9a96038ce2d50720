"""What a kind of text data must say: which columns it needs, and how a table of them becomes samples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar

from trainkit.data.readers.formats import DELIMITED, JSON, TARS, WORKBOOKS, open_rows
from trainkit.data.readers.rows import ReadOptions, Rows
from trainkit.data.table import SampleTable, Schema
from trainkit.data.text.samples import Sample
from trainkit.data.text.tokenizers import Tokenization


class Encoder(ABC):
    """A frozen dataclass of the options that decide what the cache holds."""

    endings: ClassVar[Sequence[tuple[str, ...]]] = ((*DELIMITED, *JSON, ".parquet"), WORKBOOKS, (".arrow",), TARS)
    """Of its files. A folder's are those of the first set that it has any of, as the others may be their source."""

    @property
    def when_too_long(self) -> str:
        """What happens to samples that are longer than `max_length`, for messages."""
        return "are cut off"

    @property
    @abstractmethod
    def schema(self) -> Schema:
        """A column called `label` is kept with each sample."""

    @property
    def token_fields(self) -> Mapping[str, str]:
        """The NumPy type of each array in a sample's `per_token`."""
        return {}

    def open(self, path: Path, options: ReadOptions, name: str) -> AbstractContextManager[Rows]:
        return open_rows(path, options, name)

    @abstractmethod
    def tokenise(self, table: SampleTable, tokenization: Tokenization) -> list[Sample]:
        """A sample for each row, or samples that name their `row`. It raises `BadRow` if any of them is at fault."""

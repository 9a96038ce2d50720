"""What a kind of text data must say: which columns it needs, and how their cells become a sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from trainkit.data.text.columns import Columns
from trainkit.data.text.samples import Sample
from trainkit.data.text.tokenizers import Tokenization


class Parsed(NamedTuple):
    content: Any
    """What `tokenise` takes."""
    identity: str
    """Rows in which it is equal are duplicates, and stay on one side of a split."""
    labels: tuple[str, ...] = ()


Parser = Callable[[Mapping[str, Any]], Parsed]


class Encoder(ABC):
    """A dataclass of the options that decide what the cache holds."""

    @abstractmethod
    def is_header(self, cells: list[str]) -> bool: ...

    @abstractmethod
    def parser(self, columns: Columns) -> Parser:
        """For the rows of one file. It raises `BadRow`."""

    @abstractmethod
    def tokenise(self, contents: Sequence[Any], tokenization: Tokenization) -> list[Sample]:
        """It raises `BadRow` if any of them is at fault."""

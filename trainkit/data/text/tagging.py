"""Between spans of characters and a tag for each token. Tag 0 is O, and label k has the tags 2k+1 (B) and 2k+2 (I)."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.columns.entities import Span
from trainkit.data.readers.rows import BadRow
from trainkit.data.text.tokenizers import Subwords, Tokenizer
from trainkit.foundations.errors import UsageError


class Words(NamedTuple):
    """A whole text's tokens. An entity begins and ends with a word."""

    text: str
    ids: Any
    starts: NDArray[Any]
    ends: NDArray[Any]
    """At a word's first token, the word's place in the text. Its others have only an end, and the rest -1 for both."""

    def entities(self, tags: NDArray[Any], labels: Sequence[str]) -> Iterator[tuple[Span, slice]]:
        """From a valid tag for each word. Each comes with the slice of its words."""
        starts, ends = self.starts[self.starts >= 0], self.ends[self.starts >= 0]
        edges = np.flatnonzero(np.append((tags == 0) | (tags % 2 == 1), True)).tolist()
        for first, after in itertools.pairwise(edges):
            if tags[first]:
                yield Span(int(starts[first]), int(ends[after - 1]), labels[tags[first] // 2]), slice(first, after)


def tags_of(labels: Sequence[str]) -> list[str]:
    return ["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")]


def labels_of(tags: Sequence[str]) -> list[str]:
    return [tag[2:] for tag in tags[1::2]]


def backend_of(tokenizer: Tokenizer) -> Any:
    if not isinstance(tokenizer, Subwords):
        raise UsageError("Named entities need a Hugging Face tokenizer. Name one with data.tokenizer=.")
    return tokenizer.backend


def words_in(texts: Sequence[str], tokenizer: Tokenizer) -> list[Words]:
    found = []
    for text, encoding in zip(texts, backend_of(tokenizer).encode_batch(list(texts)), strict=True):
        starts, ends = np.full((2, len(encoding)), -1, np.int32)
        first, reached = -1, 0
        for number, (start, end) in enumerate(encoding.offsets):
            piece = text[start:end]
            if not piece.strip():  # the tokenizer's added tokens have no characters
                continue
            start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
            while end < len(text) and unicodedata.combining(text[end]):  # a tokenizer may strip accents
                end += 1
            if first < 0 or start > reached or (start == reached and not all(map(_joins, text[start - 1 : start + 1]))):
                first, starts[number] = number, start
            ends[first] = ends[number] = reached = max(end, reached)
        found.append(Words(text, encoding.ids, starts, ends))
    return found


def _joins(character: str) -> bool:
    """Scripts without case, such as Chinese, Korean and Arabic, often have no space at an entity's edge."""
    return character.isdigit() or character.lower() != character.upper() or bool(unicodedata.combining(character))


def tagged(words: Words, spans: Sequence[Span], labels: Sequence[str], widens: bool) -> NDArray[np.int32]:
    """A tag for each token. Only an entity's very first token has B, and those without characters have -1."""
    tags = np.zeros(len(words.ids), np.int32)
    firsts = np.flatnonzero(words.starts >= 0)
    starts, ends = words.starts[firsts], words.ends[firsts]
    edges = np.append(firsts, len(tags))
    for start, end, label in spans:
        first, after = np.searchsorted(ends, start, side="right"), np.searchsorted(starts, end)
        shown = f"the entity {words.text[start:end]!r:.40} at {start}"
        if first >= after:
            raise BadRow(f"{shown} has no character that the tokenizer reads. Remove it.")
        if not widens and (starts[first] < start or ends[after - 1] > end):
            whole = words.text[starts[first] : ends[after - 1]]
            raise BadRow(f"{shown} is only a part of {whole!r:.40}. Correct it, or set data.widen_spans=true.")
        own = tags[edges[first] : edges[after]]
        if own.any():
            raise BadRow(f"{shown} overlaps another, and a word can have one tag. Keep one of them.")
        own[:] = 2 * labels.index(label) + 2
        own[0] -= 1
    tags[words.ends < 0] = -1
    return tags


def best_valid_tags(scores: NDArray[Any]) -> NDArray[Any]:
    """Viterbi over W×C log-probabilities: the most probable tags in which each I follows a B or an I of its label."""
    inside = np.arange(2, scores.shape[1], 2)
    totals = np.full(scores.shape[1], -np.inf)
    totals[0] = 0
    previous = np.zeros(scores.shape, np.int64)
    for row, own in zip(previous, scores, strict=True):
        row[:] = totals.argmax()
        row[inside] = inside - (totals[inside - 1] >= totals[inside])
        totals = totals[row] + own
    tags = np.zeros(len(scores), np.int64)
    tag = totals.argmax()
    for word in reversed(range(len(scores))):
        tags[word], tag = tag, previous[word, tag]
    return tags

"""What an audit must know of each kind of sample: images, and texts."""

import dataclasses
import hashlib
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainkit.assembly.extraction import Extractor
from trainkit.data.bundle import Data
from trainkit.data.features.pool import Pool
from trainkit.data.features.split import inputs_of
from trainkit.data.image.splits import StoredSplit
from trainkit.data.preprocessing import resize
from trainkit.data.split import Indices, Split
from trainkit.data.text.samples import padded
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.models.hf.base import Pretrained
from trainkit.workflows.audit import alignment

_READ_AT_ONCE = 256
_PAIRS_AT_ONCE = 1024
_LEAST_CONTRAST = 8  # of 255 levels
_SHOWN_SIDE = 160


class Subject(ABC):
    noun: str
    least_likeness: float
    """Of near-duplicates."""

    def __init__(self, pool: Pool, data: Data) -> None:
        self.pool = pool
        self.data = data
        self.info = data.info

    def features(self, extractor: Extractor) -> Tensor:
        return torch.from_numpy(extractor.of_samples(self.pool, self.data))

    @abstractmethod
    def likeness(self, pairs: Indices) -> Tensor:
        """For each row of two samples, up to 1 for copies."""

    @abstractmethod
    def blank(self) -> Indices:
        """The samples with nothing in them."""

    def size(self, row: int) -> int:
        """Of several copies, the largest has lost the least."""
        return 0

    def picture(self, row: int) -> Tensor | None:
        return None

    def text(self, row: int) -> str | None:
        return None


class Images(Subject):
    noun = "image"
    least_likeness = 0.85

    def __init__(self, pool: Pool, data: Data) -> None:
        super().__init__(pool, data)
        self._thumbnails = torch.empty(len(pool), alignment.SIDE, alignment.SIDE, dtype=torch.uint8)
        blocks = torch.arange(len(pool)).split(_READ_AT_ONCE)
        for block in terminal.with_progress(blocks, len(blocks), "Reading images"):
            self._thumbnails[block] = torch.stack(pool.read(block.numpy(), self._grey_thumbnails))

    def likeness(self, pairs: Indices) -> Tensor:
        blocks = torch.from_numpy(pairs).split(_PAIRS_AT_ONCE)
        shown = terminal.with_progress(blocks, len(blocks), "Comparing images")
        return torch.cat([alignment.likeness(*self._thumbnails[block].unbind(1)) for block in shown])

    def blank(self) -> Indices:
        contrasts = self._thumbnails.amax((1, 2)) - self._thumbnails.amin((1, 2))
        return np.flatnonzero(contrasts.numpy() < _LEAST_CONTRAST)

    def size(self, row: int) -> int:
        return self.pool.read(np.array([row]), self._whole)[0].numel()

    def picture(self, row: int) -> Tensor:
        (image,) = self.pool.read(np.array([row]), self._whole)
        scale = min(_SHOWN_SIDE / max(image.shape[1:]), 1)
        height, width = (max(1, round(side * scale)) for side in image.shape[1:])
        return resize(image if len(image) == 3 else image[:1], (height, width))  # further bands have no colours

    def _grey_thumbnails(self, split: Split, indices: Indices) -> Iterator[Tensor]:
        for image in self._whole(split, indices):
            yield resize(image, (alignment.SIDE, alignment.SIDE)).float().mean(0).round().to(torch.uint8)

    def _whole(self, split: Split, indices: Indices) -> Iterator[Tensor]:
        """Before any crop."""
        assert self.info.preprocessing is not None
        if not isinstance(split, StoredSplit):
            return iter(self.info.preprocessing.to_pixels(inputs_of(split, indices)))
        return (torch.tensor(image).permute(2, 0, 1) for image in split.store.images(split.files[indices]))


class Texts(Subject):
    noun = "text"
    least_likeness = 0.95

    def __init__(self, pool: Pool, data: Data) -> None:
        super().__init__(pool, data)
        self._samples = pool.read(np.arange(len(pool)), lambda split, indices: split.samples(indices))  # type: ignore[attr-defined]

    def features(self, extractor: Extractor) -> Tensor:
        if not isinstance(extractor.model, Pretrained) or self.info.text is None:
            raise UsageError("An audit of texts needs model=hf.")
        pad_id = self.info.text.tokenizer.pad_id
        # By length, so that little of a batch is padding.
        order = np.argsort([len(sample.tokens) for sample in self._samples], kind="stable")
        tokens = [np.asarray(self._samples[row].tokens, np.int64) for row in order]
        contents = np.frombuffer(b"".join(hashlib.sha1(one.tobytes()).digest()[:8] for one in tokens), np.int64)
        features = dataclasses.replace(extractor, forward=_mean_of_tokens).features(
            contents,
            lambda parts: (padded([tokens[row] for row in rows], pad_id) for rows in parts),
            padded([range(5, 9)], pad_id),
            "tokens",
        )
        return torch.from_numpy(features[np.argsort(order)])

    def likeness(self, pairs: Indices) -> Tensor:
        shown = terminal.with_progress(pairs.tolist(), len(pairs), "Comparing texts")
        return torch.tensor(list(map(self._share_in_common, shown)))

    def blank(self) -> Indices:
        return np.flatnonzero([not self._letters(row) for row in range(len(self._samples))])

    def text(self, row: int) -> str:
        return self._samples[row].text

    def _letters(self, row: int) -> str:
        """Without case, spaces and punctuation. Emoji and other symbols count."""
        return "".join(one for one in self.text(row).casefold() if unicodedata.category(one)[0] not in "PZC")

    def _share_in_common(self, pair: Sequence[int]) -> float:
        """Of their runs of three letters."""
        one, other = (Counter(zip(text, text[1:], text[2:], strict=False)) for text in map(self._letters, pair))
        return 2 * (one & other).total() / max(one.total() + other.total(), 1)


def _mean_of_tokens(model: nn.Module, batch: Any) -> Tensor:
    """As sentence encoders are trained. It serves other encoders better than their first token, too."""
    states = model.get_submodule("network").base_model(**batch).last_hidden_state  # type: ignore[operator]
    is_real = batch["attention_mask"][..., None]
    return (states * is_real).sum(1) / is_real.sum(1)

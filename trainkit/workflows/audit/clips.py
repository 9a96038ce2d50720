"""What an audit must know of audio."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.data.audio import spectrograms
from trainkit.data.split import Indices
from trainkit.foundations import terminal
from trainkit.workflows.audit.subjects import Subject


class Clips(Subject):
    noun = "clip"
    least_likeness = 0.97

    def likeness(self, pairs: Indices) -> Tensor:
        """Of their spectrograms, whatever the format and the volume, times that of their lengths."""
        lengths = self.pool.joined(lambda _, split: split.lengths())  # type: ignore[attr-defined]
        likeness = torch.from_numpy(lengths[pairs].min(1) / lengths[pairs].max(1)).float()
        alike = (likeness >= self.least_likeness).nonzero().flatten().tolist()
        for pair in terminal.with_progress(alike, len(alike), "Comparing clips"):
            one, other = (spectrograms.levels(self._clip(row)).flatten() for row in pairs[pair])
            likeness[pair] *= F.cosine_similarity(one - one.mean(), other - other.mean(), 0)
        return likeness

    def blank(self) -> Indices:
        return np.zeros(0, np.int64)  # silent files are refused when the data is read

    def picture(self, row: int) -> Tensor:
        return spectrograms.picture(self._clip(row))

    def _clip(self, row: int) -> Tensor:
        return self.pool.splits[self.pool.sides[row]].clip(self.pool.indices[row])  # type: ignore[attr-defined]

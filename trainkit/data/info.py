"""What the data knows. Components ask for these facts by name, and weights files keep them."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.preprocessing import Preprocessing
from trainkit.data.sample_record import SampleRecord
from trainkit.data.text.tokenizers import Tokenization

IGNORED = -100
"""The target of a pixel or sample that counts for nothing; also the default of torch's losses."""


@dataclass(frozen=True)
class DataInfo:
    classes: list[str] | None = None
    class_counts: list[int] | None = None
    """Training targets of each class: samples, or pixels for masks."""
    multi_label: bool = False
    input_shape: tuple[int, ...] | None = None
    preprocessing: Preprocessing | None = None
    mask_values: list[list[int]] | None = None
    """For each class, the mask values that stand for it; predictions are written in the first."""
    mask_colors: dict[int, int] | None = None
    """The 0xRRGGBB colour of each value, where masks have a palette or are in colour."""
    mask_mode: str | None = None
    """`grey`, `palette` or `colour`."""
    fingerprint: str | None = None
    """Identifies the files as a whole, however they were split."""
    has_own_val: bool = False
    """Whether validation takes the files' own split, and so holds nothing out."""
    text: Tokenization | None = None
    base_model: dict[str, Any] | None = None
    """What a pretrained model found at its source when the run began. With it, the model can be built again."""
    class_numbers: dict[str, dict[str, int]] | None = None
    """For boxes: under the name of the labels' format, the number that they give each class."""
    target_names: list[str] | None = None
    """Of the numbers to predict. The next two are those of each in training."""
    target_means: list[float] | None = None
    target_stds: list[float] | None = None
    excluded: str | None = None
    """A checksum of the samples that `data.exclude` left out."""
    samples: SampleRecord | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def counted(self) -> str:
        """What `class_counts` counts."""
        return "pixels" if self.mask_values else "boxes" if self.class_numbers else "samples"

    def facts(self) -> dict[str, Any]:
        """Arguments for a component whose signature names them. Unknown facts are left out."""
        channels = self.preprocessing.channels if self.preprocessing else (self.input_shape or [None])[0]
        facts = {
            "num_classes": len(self.classes or self.target_names or ()) or None,
            "classes": self.classes,
            "class_counts": self.class_counts,
            "multi_label": self.multi_label,
            "input_shape": self.input_shape,
            "preprocessing": self.preprocessing,
            "in_channels": channels,
            "tokenization": self.text,
            "vocab_size": self.text and self.text.tokenizer.vocab_size,
            "context_length": self.text and self.text.max_length,
            "target_names": self.target_names,
            "target_means": self.target_means,
            "target_stds": self.target_stds,
        }
        return {name: value for name, value in facts.items() if value is not None}

    def with_spread_of(self, targets: NDArray[Any]) -> "DataInfo":
        """`targets` has a column for each of `target_names`, with NaN where one is missing."""
        columns = [column[np.isfinite(column)].astype(np.float64) for column in targets.T]
        means = [float(column.mean()) if len(column) else math.nan for column in columns]
        stds = [float(len(column) and column.std()) or 1.0 for column in columns]
        return dataclasses.replace(self, target_means=means, target_stds=stds)

    def to_dict(self) -> dict[str, Any]:
        samples = self.samples.to_tensors() if self.samples else None
        return dataclasses.asdict(dataclasses.replace(self, samples=None)) | {"samples": samples}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "DataInfo":
        values = {field.name: stored[field.name] for field in dataclasses.fields(cls) if field.name in stored}
        if values.get("preprocessing"):
            values["preprocessing"] = Preprocessing(**values["preprocessing"])
        if values.get("text"):
            values["text"] = Tokenization.from_dict(values["text"])
        if values.get("samples"):
            values["samples"] = SampleRecord.from_tensors(values["samples"])
        return cls(**values)

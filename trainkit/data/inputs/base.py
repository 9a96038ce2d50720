import keyword
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainkit.data import pictures
from trainkit.data.portable import Portable
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import leaves, map_tensors, tensors_in


@dataclass(frozen=True)
class Item:
    """One thing to predict for."""

    source: str
    """The file that it came from, or else what to call it."""
    value: Any = None
    """What was read, for `Input.prepare`. An image's `value.size` is the original's height and width."""
    row: int | None = None
    """Its place in a source that holds several."""
    problem: str | None = None
    """Why it could not be read. `predict` gives such an item an empty result, and goes on."""
    columns: Mapping[str, Any] | None = None
    """Its row of a table. In the results, that takes the place of `source` and `row`."""
    place: str | None = None
    """Where a person would find that row."""
    original: Callable[[], Tensor] | None = None
    """For an image, reads it at its own size, as uint8 C×H×W."""

    @property
    def complaint(self) -> str:
        return f"{self.place or self.source}: {self.problem}"


@dataclass(frozen=True)
class Prepared:
    """A batch that is ready for the model, with the items that it was made from."""

    batch: Any
    """What the model takes, on the CPU."""
    items: Sequence[Item] = ()
    """One for each sample, by which results are mapped back. Empty if the caller gave a ready batch."""


@dataclass(frozen=True)
class Example:
    """A batch of two or more samples for `export` to trace. Axis 0 of each tensor is the batch."""

    batch: Any
    free_axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """For each tensor, by its name in the exported file: further axes of any size, with a name for each."""
    others: Sequence[Any] = ()
    """Batches of other sizes, on which the exported model is compared with the original."""


class Input(Portable):
    """What goes into a trained model. Name your own in `data.input._target_`.

    Weights files store it as its name and its constructor's arguments, as they do an `Output`.
    """

    usage = "FILES"
    """Stands for the sources in the `predict` command that a run suggests."""

    takes_batches = True
    """False if items differ in size, and so must go through the model one at a time."""

    has_an_item_in_each_source = True
    """False if the number of sources says nothing of how long `predict` will take."""

    options: Sequence[str] = ()
    """Which of `predict`'s flags for inputs it follows. Others are refused."""

    adjustable: Sequence[str] = ()
    """The constructor's arguments that `predict`'s flags, or a call of the loaded model, may change."""

    served_as = "file"
    """What `serve` hands to `read`: the path of an uploaded `file`, its `bytes`, or a `text`."""

    def served_fields(self) -> Mapping[str, str]:
        """For a `text`: the keys of the JSON that `serve` takes, each with its caption on the page."""
        return {"text": "Text"}

    def find(self, typed: Sequence[str], skip: Path) -> Sequence[str]:
        """The sources that the command line names. `skip` is the output path, which must not be read as a source."""
        return typed

    def listed(self, sources: Sequence[Any]) -> Sequence[Any]:
        """The sources, with each one that only lists files replaced by those."""
        return sources

    def read(self, sources: Sequence[Any]) -> Iterable[Item]:
        """The items of each source, in order. From Python, a source is whatever the caller passed."""
        raise UsageError(f"{type(self).__name__} cannot read sources. Define read(sources).")

    def prepare(self, items: Sequence[Item]) -> Prepared:
        """Makes a batch from items. By default, their tensors are stacked, in whatever nesting they have."""
        if not tensors_in(items[0].value):
            raise UsageError(f"{type(self).__name__} reads items that hold no tensor. Define prepare(items).")
        columns = zip(*(tensors_in(item.value) for item in items), strict=True)
        return Prepared(map_tensors(items[0].value, lambda _: torch.stack(next(columns))), items)

    def example(self) -> Example:
        """A batch for `export` to trace."""
        raise UsageError(f"{type(self).__name__} has no example to export with. Define example().")

    def raw_example(self) -> Example:
        """What a file takes that does its own preprocessing. The next two methods go with this one."""
        raise UsageError(
            f"--with-preprocessing is for images, and this model takes {type(self).__name__.lower()}. Drop it."
        )

    def preprocess(self, raw: Any) -> Any:
        """From such a raw batch to the model's, in operations that can be exported."""
        raise UsageError(f"--with-preprocessing needs {type(self).__name__}.preprocess(raw). Define it.")

    def raw_samples(self, sources: Sequence[Any]) -> Iterable[tuple[Any, Prepared]]:
        """To check that file on: raw batches, each with what `predict` would give the model for it.

        `sources` come from `find`, and from the `others` of `raw_example`.
        """
        raise UsageError(f"--with-preprocessing needs {type(self).__name__}.raw_samples(sources). Define it.")

    def is_one(self, given: Any) -> bool:
        """Whether what a caller passed to the loaded model is one source, and not several."""
        return not isinstance(given, list | tuple)

    def is_batch(self, given: Any) -> bool:
        """Whether it is a batch that needs no reading."""
        return False

    def picked_from(self, batch: Any) -> Any:
        """What the model takes of a whole training batch. None if that is not known, or this is no such batch."""
        return None

    def pictures(self, batch: Any, longest: int) -> list[Tensor]:
        """A uint8 picture of each sample, for `check`. Empty if there is nothing to look at."""
        return list(pictures.thumbnails(batch, None, longest)) if pictures.are_images(batch) else []

    def metadata(self) -> Mapping[str, Any]:
        """What a user of the exported file must know to prepare its input."""
        return {}


def named_tensors(value: Any, alone: str) -> dict[str, Tensor]:
    """The tensors of a batch or an output, by their names in an exported file."""
    prefix = alone if isinstance(value, Tensor | list | tuple) else ""
    return {_as_identifier(key): leaf for key, leaf in leaves(value, prefix) if isinstance(leaf, Tensor)}


def _as_identifier(key: str) -> str:
    name = re.sub(r"\W", "_", key)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"

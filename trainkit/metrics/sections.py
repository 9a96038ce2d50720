"""Results that are more than a number. A metric returns them from `compute`, and the report draws them."""

import base64
import dataclasses
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from trainkit.data.pictures import to_pil


@dataclass
class Section:
    title: str

    def to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {"kind": type(self).__name__.lower(), **_plain(values)}


@dataclass
class Table(Section):
    """A table in the report. `columns` maps names to lists of equal length, and the first list names the rows.

    Args:
        score: A column of values from 0 to 1. Rows are then sorted by it, weakest first, and get a bar.
        indices: The index of the sample that each row is about. The sample's name is then added.
    """

    columns: Mapping[str, Sequence[Any]]
    score: str | None = None
    indices: Sequence[int] | None = None


@dataclass
class Matrix(Section):
    """A confusion matrix, as [actual, predicted, count] for each cell that is not empty."""

    labels: Sequence[str]
    cells: Sequence[Sequence[int]]


@dataclass
class Plot(Section):
    """Lists of [x, y] points, by name.

    Args:
        joined: Draw each list as a line, and not as dots.
        diagonal: Give both axes one range, and mark where x equals y.
    """

    series: Mapping[str, Sequence[Sequence[float]]]
    x_label: str = ""
    y_label: str = ""
    joined: bool = True
    diagonal: bool = False
    note: str = ""


@dataclass
class Figure:
    """Pictures side by side, above a caption.

    Args:
        pictures: PIL images, or C×H×W tensors: uint8, or floats from 0 to 1.
        heading: A text in bold in front of the caption.
        index: The index of the sample that it shows. The sample's name is then added.
        passages: Texts to show, each as pieces of (text, mark, label). A mark is a name in the legend, or empty.
    """

    pictures: Sequence[Any]
    caption: str = ""
    heading: str = ""
    index: int | None = None
    passages: Sequence[Sequence[tuple[str, str, str]]] = ()


@dataclass
class Gallery(Section):
    """Figures, with an optional legend of [red, green, blue] by name."""

    figures: Sequence[Figure]
    note: str = ""
    legend: Mapping[str, Sequence[int]] = field(default_factory=dict)


def _plain(value: Any) -> Any:
    if isinstance(value, Figure):
        return _plain(vars(value) | {"pictures": [as_data_url(picture) for picture in value.pictures]})
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def as_data_url(picture: Any, kind: str | None = None) -> str:
    image = picture.convert("RGB") if isinstance(picture, Image.Image) else to_pil(picture)
    kind = kind or ("png" if max(image.size) <= 64 else "jpeg")  # JPEG would smear a tiny one
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"

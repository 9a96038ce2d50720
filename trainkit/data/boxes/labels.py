"""What a reader finds, in the same form for every format. No image has been opened yet."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import NamedTuple

from trainkit.data.spelling import composed
from trainkit.foundations.errors import UsageError

Edges = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Kind(IntEnum):
    OBJECT = 0
    CROWD = 1
    """COCO's: a region with many objects. Whatever is found in it is neither right nor wrong."""
    DIFFICULT = 2
    """Pascal VOC's: it need not be found, and finding it is no mistake."""


class Finding(str, Enum):
    """Headings for what is wrong with the labels, but does not stop a run."""

    NO_AREA = "Boxes without area (left out)"
    OUTSIDE = "Boxes outside their image (left out)"
    OVERHANGING = "Boxes partly outside their image (clipped for training)"
    NO_IMAGE = "Labels without an image (left out)"
    UNLABELLED = "Images that the labels do not cover (left out)"
    IN_TWO_SPLITS = "Images listed for two splits (used for the first)"
    NO_SUCH_PLACE = "Places of splits that are not here (ignored)"
    RESIZED = "Images of another size than stated (boxes scaled to fit)"


Findings = dict[Finding, list[str]]


class Malformed(Exception):
    """An entry of a label file cannot be read. The message leaves its place to the caller."""


class Label(NamedTuple):
    name: str
    corners: Edges
    place: str
    """File and line, for messages."""
    kind: Kind = Kind.OBJECT
    area: float | None = None
    """Where the file states it. For a polygon it is less than the box's."""
    rotation: float = 0
    """In degrees about its centre, as CVAT states it. `corners` are those before the rotation."""
    is_relative: bool = False
    """Whether corners are shares of the upright image's sides, multiplied by the stated ones."""


@dataclass
class LabelledImage:
    source: str
    """The label file."""
    labels: list[Label] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None
    """Width and height."""
    is_upright: bool = False
    """Whether the tool is known to show images upright, whatever size it states."""
    problems: list[str] = field(default_factory=list)
    """With any, the image cannot be used: its unread objects would be learned as background."""


@dataclass
class Annotations:
    images: dict[str, LabelledImage] = field(default_factory=dict)
    """By their path from the root."""
    numbers: dict[str, int] = field(default_factory=dict)
    """Of each class that the files name, used or not."""
    in_fractions: bool = False
    """Whether corners are shares of the image's sides, and not pixels."""
    findings: Findings = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Those that belong to no image."""

    def note(self, finding: Finding, line: str) -> None:
        self.findings.setdefault(finding, []).append(line)

    def add(self, image: str, labelled: LabelledImage) -> LabelledImage:
        if image in self.images:
            raise UsageError(
                f"{image} has labels in both {self.images[image].source} and {labelled.source}. Remove one."
            )
        self.images[image] = labelled
        return labelled


def class_name(written: object) -> str:
    return composed(" ".join(str(written).replace("\0", "").split()))


def numbers_in(values: Iterable[object]) -> list[float]:
    """A comma is a decimal one, as a tool writes it under a European locale."""
    numbers = []
    for value in values:
        try:
            number = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise Malformed(f"{value!r:.40} is not a number")
        numbers.append(number)
    return numbers


def around(points: Sequence[float]) -> Edges:
    """The box of a polygon that is given as x, y, x, y and so on."""
    if len(points) < 2 or len(points) % 2:
        raise Malformed(f"its polygon has {len(points)} numbers, where each point needs two")
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def rotation_in(value: object) -> float:
    """Users can define attributes too, so one that is no number is theirs."""
    try:
        return numbers_in([value])[0]
    except Malformed:
        return 0


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """Some tools write 0, or nothing, where they did not look."""
    try:
        sides = numbers_in([width, height])
    except Malformed:
        return None
    return (sides[0], sides[1]) if min(sides) > 0 else None

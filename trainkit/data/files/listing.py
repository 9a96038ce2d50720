from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Listing:
    """The files of a data set, in a fixed order."""

    root: Path
    images: list[str] = field(default_factory=list)
    splits: list[str | None] = field(default_factory=list)
    labels: list[tuple[str, ...]] = field(default_factory=list)
    masks: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    multi_label: bool = False
    has_classes: bool = True
    target_names: list[str] = field(default_factory=list)
    """Where the labels are numbers, what each stands for."""

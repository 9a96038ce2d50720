"""The ids by which COCO results name images and classes. They are of use only if they are the annotations' own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainkit.data.boxes import coco
from trainkit.data.boxes.tree import Tree
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing

Ids = tuple[Any, Mapping[str, int]]
"""An image's id, and that of each class."""
_LEVELS_ABOVE = 3


class CocoIds:
    """Looks for annotations where the exports have them: beside the images, above them, or in `annotations`."""

    def __init__(self, sources: Sequence[str], categories: Mapping[str, int]) -> None:
        """`categories` serve for the classes and images that no annotations have."""
        self._categories = categories
        self._listed: dict[Path, Ids] = {}
        self._documents: dict[Path, Path] = {}
        paths = [_absolute(source) for source in sources]
        searched = set()
        for path in paths:
            for root in path.parents[:_LEVELS_ABOVE]:
                if path not in self._listed and root not in searched:
                    searched.add(root)
                    self._read(root)
        self._refuse_shared_ids(sources)
        unlisted = sum(path not in self._listed for path in paths)
        if unlisted < len(paths):
            used = dict.fromkeys(self._documents[path] for path in paths if path in self._listed)
            terminal.say(f"The ids are those of {listing(map(terminal.short_path, used))}.")
        if unlisted:
            terminal.say(f"No COCO file nearby lists {unlisted:,} image(s), so each has its name as its id.")

    def of(self, source: str) -> Ids:
        path = _absolute(source)
        return self._listed.get(path) or (int(path.stem) if path.stem.isdecimal() else path.stem, self._categories)

    def _read(self, root: Path) -> None:
        nearby = [
            path.relative_to(root).as_posix() for path in (*root.glob("*.json"), *root.glob("annotations/*.json"))
        ]
        try:
            documents = coco.documents(root, sorted(nearby))
            tree = Tree(root) if documents else None
            for name, document in documents.items():
                categories = _completed(coco.category_ids(name, document), self._categories)
                for entry in coco.entries(name, document, "images").values():
                    if tree and (image := tree.image_called(str(entry["file_name"]), name)):
                        self._listed.setdefault(root / image, (entry["id"], categories))
                        self._documents.setdefault(root / image, root / name)
        except UsageError as error:
            terminal.warn(f"No ids are taken from {root}: {error}")

    def _refuse_shared_ids(self, sources: Sequence[str]) -> None:
        first: dict[Any, str] = {}
        for source in sources:
            image_id = self.of(source)[0]
            if first.setdefault(image_id, source) != source:
                raise UsageError(
                    f"{first[image_id]} and {source} would both have the id {image_id}. "
                    "Predict one split at a time, or write a .jsonl file."
                )


def _completed(stated: Mapping[str, int], classes: Mapping[str, int]) -> dict[str, int]:
    """A class that the annotations lack gets an id that they do not use."""
    lacking = [name for name in classes if name not in stated]
    return {**stated, **{name: n for n, name in enumerate(lacking, start=max(stated.values(), default=0) + 1)}}


def _absolute(source: str) -> Path:
    path = Path(source)
    return path.parent.resolve() / path.name  # a link keeps its own name

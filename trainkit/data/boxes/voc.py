"""Pascal VOC XML: a file for each image, with an `object` for each box."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from trainkit.data.boxes.labels import (
    Annotations,
    Edges,
    Finding,
    Kind,
    Label,
    LabelledImage,
    Malformed,
    around,
    class_name,
    numbers_in,
    rotation_in,
    stated_size,
)
from trainkit.data.boxes.tree import Tree
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError
from trainkit.foundations.text_files import read_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def label_files(tree: Tree) -> list[str]:
    return [path for path in tree.files(".xml") if not path.lower().endswith(".aux.xml")]  # GDAL's notes on an image


def read(tree: Tree, paths: Sequence[str], encoding: str | None) -> Annotations:
    found = Annotations()
    # The file's own name comes first, as `filename` is seldom kept up to date.
    beside = {path: tree.image_beside(path) for path in paths}
    taken = set(beside.values())
    for path, image in beside.items():
        pulse.tick()
        try:
            root = _parsed(read_text(tree.root / path, encoding, "data.encoding"))
        except (expat.ExpatError, UsageError) as error:
            problem = f"{path}: {error}"
            if image:
                found.add(image, LabelledImage(path, problems=[problem]))
            else:
                found.problems.append(problem)
            continue
        if root.tag != "annotation":
            continue
        if image is None and (named := tree.image_called(root.findtext("filename", ""), path)) not in taken:
            image = named
        if image is None:
            found.note(Finding.NO_IMAGE, path)
        else:
            found.add(image, _labelled(root, path))
    return found


def _parsed(text: str) -> Element:
    """Each element has its `line` as an attribute, which ElementTree's own parser does not tell."""
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    skipped_lines = text[: len(text) - len(text.lstrip())].count("\n")

    def start(tag: str, _attributes: dict[str, str]) -> None:
        builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber + skipped_lines)})

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.Parse(text.lstrip(), True)
    return builder.close()


def _labelled(root: Element, path: str) -> LabelledImage:
    image = LabelledImage(path, stated_size=stated_size(root.findtext("size/width"), root.findtext("size/height")))
    for entry in root.findall("object"):
        place = f"{path}:{entry.get('line')}"
        is_difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
        kind = Kind.DIFFICULT if is_difficult else Kind.OBJECT
        rotation = rotation_in(entry.findtext("attributes/attribute[name='rotation']/value"))
        try:
            if not (name := class_name(entry.findtext("name", ""))):
                raise Malformed("the object has no name")
            image.labels.append(Label(name, _corners(entry), place, kind, rotation=rotation))
        except Malformed as error:
            image.problems.append(f"{place}: {error}")
    return image


def _corners(entry: Element) -> Edges:
    """As written. The original set counts pixels from 1, but today's tools count from 0."""
    box, polygon = entry.find("bndbox"), entry.find("polygon")
    if box is None and polygon is not None:
        return around(numbers_in(value.text for value in polygon.iter() if value.tag.startswith(("x", "y"))))
    if box is None or any(box.find(tag) is None for tag in _CORNERS):
        raise Malformed("the object needs a bndbox with xmin, ymin, xmax and ymax")
    left, top, right, bottom = numbers_in(box.findtext(tag) for tag in _CORNERS)
    return left, top, right, bottom

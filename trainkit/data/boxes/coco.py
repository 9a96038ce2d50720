"""COCO JSON: one file with `images`, `categories` and `annotations`, whose boxes are [left, top, width, height]."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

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
from trainkit.foundations.errors import UsageError, require_packages
from trainkit.foundations.text_files import read_lines

Document = Mapping[str, Any]
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def documents(root: Path, paths: Iterable[str], encoding: str | None = None) -> dict[str, Document]:
    """Those of the JSON files that are COCO's, by path."""
    found: dict[str, Document] = {}
    for path in paths:
        if path.rpartition("/")[2].startswith(_OTHER_TASKS):
            continue
        text = "".join(read_lines(root / path, encoding, "data.encoding"))
        if '"images"' not in text or not ('"annotations"' in text or '"file_name"' in text):
            continue
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{root / path} is not valid JSON: {error}.") from None
        if isinstance(content, dict) and "images" in content and "annotations" in content:
            found[path] = content
    return found


def read(tree: Tree, by_path: Mapping[str, Document]) -> Annotations:
    found = Annotations()
    for path, document in by_path.items():
        categories = entries(path, document, "categories", "name")
        names = {key: class_name(category["name"]) or key for key, category in categories.items()}
        images = {key: _add_image(found, tree, path, one) for key, one in entries(path, document, "images").items()}
        info = document.get("info")
        is_label_studios = isinstance(info, dict) and info.get("contributor") == "Label Studio"
        for position, annotation in enumerate(_listed(path, document, "annotations"), start=1):
            pulse.tick()
            place = f"{path}: annotation {annotation.get('id', f'number {position}')}"
            image_id = str(annotation.get("image_id"))
            if image_id not in images:
                found.note(Finding.NO_IMAGE, f"{place} is for the image {image_id}, which the file does not list")
            elif image := images[image_id]:
                image.is_upright = is_label_studios
                try:
                    image.labels.append(_label(annotation, names, place, is_label_studios))
                except Malformed as error:
                    image.problems.append(f"{place}: {error}")
        found.numbers = category_ids(path, document) | found.numbers
    return found


def entries(path: str, document: Document, section: str, needed: str = "file_name") -> dict[str, Document]:
    """By id, as text: one file may write it both as 1 and as "1"."""
    by_id: dict[str, Document] = {}
    for entry in _listed(path, document, section):
        if entry.get("id") is None or entry.get(needed) is None:
            raise UsageError(f"{path}: each of its `{section}` needs an `id` and a `{needed}`, unlike {entry!s:.100}")
        if by_id.setdefault(str(entry["id"]), entry) != entry:
            raise UsageError(f"{path}: two of its `{section}` have the id {entry['id']}.")
    return by_id


def category_ids(path: str, document: Document) -> dict[str, int]:
    """By name. Roboflow's unused parent may be called as one of its classes, so ids that are in use come first."""
    used = {str(annotation.get("category_id")) for annotation in _listed(path, document, "annotations")}
    categories = sorted(entries(path, document, "categories", "name").items(), key=lambda entry: entry[0] in used)
    numbered = ((key, category) for key, category in categories if key.removeprefix("-").isdecimal())
    return {class_name(category["name"]) or key: int(key) for key, category in numbered}


def _listed(path: str, document: Document, section: str) -> list[Document]:
    listed = document.get(section)
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise UsageError(f"{path}: `{section}` must be a list of objects.")
    return listed


def _add_image(found: Annotations, tree: Tree, path: str, entry: Document) -> LabelledImage | None:
    image = tree.image_called(str(entry["file_name"]), path)
    if image is None:
        found.note(Finding.NO_IMAGE, f"{path}: image {entry['id']}, {entry['file_name']}")
        return None
    if image in found.images:
        raise UsageError(
            f"{image} is listed in {found.images[image].source}, and again in {path} as {entry['file_name']}. "
            "Remove one, or give a single JSON file as data.root."
        )
    found.images[image] = LabelledImage(path, stated_size=stated_size(entry.get("width"), entry.get("height")))
    return found.images[image]


def _label(annotation: Document, names: Mapping[str, str], place: str, is_label_studios: bool) -> Label:
    category = str(annotation.get("category_id"))
    if category not in names:
        raise Malformed(f"its category {category} is not among the file's categories")
    kind = Kind.CROWD if annotation.get("iscrowd") in (1, "1") else Kind.OBJECT
    area = annotation.get("area")
    is_stated = isinstance(area, int | float) and area > 0
    label = Label(names[category], _corners(annotation), place, kind, area if is_stated else None)
    if annotation.get("segmentation"):  # an outline has its rotation in it
        # Label Studio multiplies a polygon by the stored sides, but a rectangle by the upright ones.
        return label._replace(is_relative=is_label_studios)
    attributes = annotation.get("attributes")
    return label._replace(rotation=rotation_in(attributes.get("rotation"))) if isinstance(attributes, dict) else label


def _corners(annotation: Document) -> Edges:
    box, outline = annotation.get("bbox"), annotation.get("segmentation")
    if not box and outline and isinstance(outline, list):
        polygons = outline if all(isinstance(polygon, list) for polygon in outline) else [outline]
        return around(numbers_in(value for polygon in polygons for value in polygon))
    if not box and outline and isinstance(outline, dict):
        box = _around_mask(outline)
    if not isinstance(box, list) or len(box) != 4:
        raise Malformed("it needs a `bbox` of [left, top, width, height], or a `segmentation`")
    left, top, width, height = numbers_in(box)
    return left, top, left + width, top + height


def _around_mask(runs: Document) -> list[float]:
    require_packages("A COCO mask without a box", {"faster_coco_eval": "faster-coco-eval"})
    from faster_coco_eval.core import mask

    try:
        packed = mask.frPyObjects(runs, *runs["size"]) if isinstance(runs["counts"], list) else runs
        return mask.toBbox(packed).tolist()
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise Malformed("its `segmentation` is neither polygons nor a run-length mask") from None

"""Finds each image's mask, in the layouts that data sets and annotation tools use."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path, PurePosixPath
from typing import Literal

from trainkit.data.image.decoding import read_header
from trainkit.data.readers.scanning import Scanner
from trainkit.data.spelling import composed
from trainkit.data.splits import SPLIT_NAMES, split_in_name
from trainkit.foundations.errors import UsageError, listing

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages")
MASK_FOLDERS = (
    *("masks", "mask", "annotations", "annotation", "annot", "ann_dir"),
    *("labels", "label", "segmentationclass", "ground_truth", "gt"),
)
_IMAGE_WORDS = "image|img|sat|rgb"
_MASK_WORDS = "mask|label|annotation|segmentation|seg|gt"
_NAME_THEM = "For another layout, name the files as in 'data.images=photos/*_rgb.jpg' 'data.masks=truth/*_gt.png'."

Folders = list[tuple[str | None, Path, Path]]
"""For each split, the folder of its images and that of its masks."""


@dataclass(frozen=True)
class Place:
    """What `data.images` or `data.masks` says: a folder, a pattern for the files in it, or both."""

    folder: str | None = None
    pattern: str | None = None

    @staticmethod
    def parse(written: str | None, key: str) -> "Place":
        if not written:
            return Place()
        path = PurePosixPath(written.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or written.count("*") > min(1, path.name.count("*")):
            raise UsageError(f"{key} must be a folder inside data.root, which may end in a name such as *_mask.png.")
        return Place(str(path.parent), path.name) if "*" in path.name else Place(str(path))


def find_pairs(scanner: Scanner, root: Path, images: Place, masks: Place) -> Iterator[tuple[str | None, Path, Path]]:
    """The split, the image and the mask of each sample."""
    for split, image_folder, mask_folder in _folders(scanner, root, images, masks):
        image_names = _matching(scanner, image_folder, images.pattern)
        mask_names = _matching(scanner, mask_folder, masks.pattern)
        if image_folder == mask_folder and not masks.pattern:
            mask_names = [name for name in mask_names if _without(_MASK_WORDS, _stem(name)) != _stem(name)]
        if image_folder == mask_folder or not images.pattern:
            taken = {mask_folder / name for name in mask_names}
            image_names = [name for name in image_names if image_folder / name not in taken]
        by_image = _by_stem(image_folder, image_names, images.pattern)
        by_mask = _by_stem(mask_folder, mask_names, masks.pattern)
        if split == "test" and not by_mask and (image_folder == mask_folder or masks.pattern):
            scanner.passed_over["test split without masks"] += 1
            continue
        for image, mask in _pair(by_image, by_mask, image_folder, mask_folder):
            yield split, image_folder / image, mask_folder / mask


def masks_among(root: Path, images: list[str], extension: str | Literal[False] | None) -> set[str]:
    """In a class folder: 1_mask.png beside 1.png, masks/1.png beside images/1.png, or a namesake with `extension`."""
    by_stem: dict[str, list[str]] = {}
    for image in images:
        by_stem.setdefault(image.rpartition(".")[0].lower(), []).append(image)
    masks: set[str] = set()
    for stem, names in by_stem.items():
        original = re.sub(r"[_-]mask(_\d+)?$", "", stem).replace("/masks/", "/images/") if "mask" in stem else stem
        if original != stem and original in by_stem:
            masks.update(filter(_may_be_mask, names))
        elif len(names) > 1 and extension:
            masks.update(name for name in names if name.lower().endswith("." + extension.lower().lstrip("*.")))
        elif len(names) > 1 and extension is None:
            _refuse_possible_mask(root, names)
    return masks


def _may_be_mask(name: str) -> bool:
    return not name.lower().endswith((".jpg", ".jpeg"))


def _refuse_possible_mask(root: Path, namesakes: list[str]) -> None:
    for mask, photo in permutations(sorted(namesakes, key=lambda name: not name.lower().endswith(".png")), 2):
        if _may_be_mask(mask) and sorted(read_header(root / mask).size) == sorted(read_header(root / photo).size):
            raise UsageError(
                f"{mask} has the name and size of {photo}, so it may be its mask. To leave such masks out, set "
                f"data.mask_extension={mask.rpartition('.')[2]}. If both are photos, set data.mask_extension=false."
            )


def _folders(scanner: Scanner, root: Path, images: Place, masks: Place) -> Folders:
    image_names = [images.folder] if images.folder else IMAGE_FOLDERS
    mask_names = [masks.folder] if masks.folder else MASK_FOLDERS
    if not images.folder and masks.folder == ".":
        image_names = ["."]
    probe = Scanner()  # layouts that are only tried must not count as passed over
    layouts = [
        (image_name, mask_name)
        for image_name in image_names
        for mask_name in mask_names
        if any(_holds_both(probe, parent, image_name, mask_name) for parent in (root, *_split_folders(probe, root)))
    ]
    if ("images", "masks") in layouts:
        layouts = [("images", "masks")]
    if len(layouts) > 1:
        choices = listing(f"{image_name} with {mask_name}" for image_name, mask_name in layouts)
        raise UsageError(f"data.root: {root} could pair {choices}. Choose with data.images and data.masks.")
    if layouts:
        return _paired_folders(scanner, root, *layouts[0])
    if images.folder or masks.folder:
        wanted = f"{images.folder or 'images'} and {masks.folder or 'masks'}"
        raise UsageError(f"data.root: {root} needs the folders {wanted}, with images in both. {_NAME_THEM}")
    if named_by_split := _named_by_split(scanner, root):
        return named_by_split
    if any(_without(_MASK_WORDS, _stem(name)) != _stem(name) for name in probe.images_under(root)):
        return [(split, folder, folder) for split, folder in scanner.splits_in(root).items()]
    raise UsageError(f"data.root: {root} needs the folders images and masks. {_NAME_THEM}")


def _split_folders(scanner: Scanner, root: Path) -> list[Path]:
    return [root / name for name in scanner.entries(root)[0] if name.lower() in SPLIT_NAMES]


def _holds_both(scanner: Scanner, parent: Path, image_name: str, mask_name: str) -> bool:
    folders = [_child(scanner, parent, name) for name in (image_name, mask_name)]
    return all(folder and any(scanner.images_under(folder)) for folder in folders)


def _child(scanner: Scanner, parent: Path, name: str) -> Path | None:
    """Whatever its letter case."""
    for part in PurePosixPath(name).parts:
        matches = [entry for entry in scanner.entries(parent)[0] if composed(entry).lower() == composed(part).lower()]
        if not matches:
            return None
        parent /= matches[0]
    return parent


def _paired_folders(scanner: Scanner, root: Path, image_name: str, mask_name: str) -> Folders:
    images = _child(scanner, root, image_name)
    masks = _child(scanner, root, mask_name)
    candidates: Sequence[tuple[str | None, Path | None, Path | None]]
    if images and masks:
        image_splits = scanner.splits_in(images)
        mask_splits = image_splits if masks == images else scanner.splits_in(masks)
        candidates = [(split, folder, mask_splits.get(split)) for split, folder in image_splits.items()]
    else:
        candidates = [
            (split, _child(scanner, folder, image_name), _child(scanner, folder, mask_name))
            for split, folder in scanner.splits_in(root).items()
        ]
    pairs: Folders = []
    for split, image_folder, mask_folder in candidates:
        if image_folder and mask_folder:
            pairs.append((split, image_folder, mask_folder))
        elif split == "test":
            scanner.passed_over["test split without masks"] += 1
        else:
            for_split = f" for {split}" if split else ""
            raise UsageError(f"data.root: {root} needs the folders {image_name} and {mask_name}{for_split}.")
    return pairs


def _named_by_split(scanner: Scanner, root: Path) -> Folders:
    """Such as train with trainannot, or train_images with train_masks."""
    images: dict[str, list[Path]] = {}
    masks: dict[str, list[Path]] = {}
    for name in scanner.entries(root)[0]:
        split, rest = split_in_name(re.sub("annot$", "_annot", name)) or ("", "")
        if split and rest in ("", *IMAGE_FOLDERS):
            images.setdefault(split, []).append(root / name)
        elif split and rest in MASK_FOLDERS:
            masks.setdefault(split, []).append(root / name)
    pairs: Folders = []
    for split, folders in images.items() if masks else ():
        if split == "test" and split not in masks:
            scanner.passed_over["test split without masks"] += 1
        elif len(folders) == len(masks.get(split, ())) == 1:
            pairs.append((split, folders[0], masks[split][0]))
        else:
            raise UsageError(f"data.root: {root} needs one folder of images and one of masks for {split}.")
    return pairs


def _matching(scanner: Scanner, folder: Path, pattern: str | None) -> list[str]:
    return [name for name in scanner.images_under(folder) if _stem(name, pattern)]


def _stem(name: str, pattern: str | None = None) -> str:
    """The part of a path that an image shares with its mask; nothing if the pattern does not fit."""
    path = PurePosixPath(composed(name))
    if pattern is None:
        return str(path.with_suffix(""))
    before, after = map(re.escape, composed(pattern).split("*"))
    for spelling in path.stem, path.name:  # a pattern needs no extension
        if match := re.fullmatch(f"{before}(.+){after}", spelling, re.IGNORECASE):
            return str(path.parent / match[1])
    return ""


def _without(words: str, stem: str) -> str:
    return re.sub(rf"[_.-]({words})$|(?<![^/])({words})[_-]?(?=\d[^/]*$)", "", stem, flags=re.IGNORECASE)


def _by_stem(folder: Path, names: list[str], pattern: str | None) -> dict[str, str]:
    by_stem: dict[str, str] = {}
    for name in names:
        if (other := by_stem.setdefault(_stem(name, pattern), name)) != name:
            raise UsageError(f"{folder} has both {other} and {name}, so they cannot be paired by name. Rename one.")
    return by_stem


def _shortened(by_stem: dict[str, str], words: str) -> dict[str, str]:
    """Unless that would make two names one."""
    short = {_without(words, stem): name for stem, name in by_stem.items()}
    return short if len(short) == len(by_stem) else by_stem


def _pair(
    images: dict[str, str], masks: dict[str, str], image_folder: Path, mask_folder: Path
) -> list[tuple[str, str]]:
    if not masks.keys() & images.keys():
        masks = {re.sub(r"[_-]mask$", "", stem): name for stem, name in masks.items()}
    if not masks.keys() & images.keys():
        masks = _shortened(masks, _MASK_WORDS)
    if not masks.keys() & images.keys():
        images = _shortened(images, _IMAGE_WORDS)
    fix = "Add what is missing, or remove them." if masks.keys() & images.keys() else _NAME_THEM
    for own, other, folder, lacks in (images, masks, image_folder, "mask"), (masks, images, mask_folder, "image"):
        if alone := [name for stem, name in own.items() if stem not in other]:
            raise UsageError(
                f"{len(alone)} file(s) in {folder} have no {lacks} of the same name: {listing(alone, most=5)}. {fix}"
            )
    return [(name, masks[stem]) for stem, name in images.items()]

from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from trainkit.data.bundle import Data
from trainkit.data.files.labelled import LabelledImages
from trainkit.data.label_checks import IF_MEANT
from trainkit.data.readers import mask_layouts
from trainkit.data.readers.class_folders import LOOSE, ClassFolder, class_folders
from trainkit.data.readers.listing import Listing
from trainkit.data.readers.locating import is_shard_name
from trainkit.data.readers.scanning import Scanner, existing_folder
from trainkit.data.shards.images import Shards
from trainkit.data.spelling import composed
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.paths import is_url


@dataclass(kw_only=True)
class Folder(LabelledImages):
    """Images in a folder for each class. Folders called train, val and test may be above or below the class folders.

    Args:
        root: The folder. It may also hold shards, or be their URL, such as hf://datasets/NAME.
        require_classes: With false, the folder need not be sorted into classes, and its images have no labels.
        mask_extension: If files such as 1.jpg and 1.png lie side by side, the extension of those that are masks, which
            are left out. Use false if all of them are photos.
    """

    root: str
    require_classes: bool | None = None
    mask_extension: str | Literal[False] | None = None

    def load(self) -> Data:
        """Hugging Face keeps a set of images in shards, on its hub and on disk."""
        if not (is_url(self.root) or _holds_only_shards(Path(self.root).expanduser())):
            return super().load()
        shared = {field.name for field in fields(self) if field.init} & {field.name for field in fields(Shards)}
        return Shards(**{name: getattr(self, name) for name in shared}).load_on(self._group)

    def list_files(self) -> Listing:
        scanner = Scanner(self.heic)
        root = existing_folder(self.root, "data.root")
        folders = list(class_folders(scanner, root, self.verbatim_labels))
        has_classes = len({name for _, name, _ in folders}) > 1 and not scanner.passed_over[LOOSE]
        if self.require_classes is False and not has_classes:
            return self._unlabelled(root)
        masks: list[str] = []
        found: dict[str, list[Any]] = {"image": [], "split": [], "label": []}
        for split, name, folder in folders:
            prefix = folder.relative_to(root).as_posix()
            images = [f"{prefix}/{image}" for image in scanner.images_under(folder)]
            if not self.verbatim_labels:
                own_masks = mask_layouts.masks_among(root, images, self.mask_extension)
                masks += sorted(own_masks)
                images = [image for image in images if image not in own_masks]
            scanner.passed_over[f"folder {prefix} without images"] += not images
            found["image"] += images
            found["split"] += [split] * len(images)
            found["label"] += [(composed(name),)] * len(images)
        scanner.report()
        if not found["image"]:
            raise UsageError(
                f"data.root: {root} has no class folders with images, such as cat/1.jpg and dog/1.jpg. "
                "For images whose labels are in a table, use data=manifest."
            )
        self._refuse_segmentation_set(root, {name.lower() for (name,) in set(found["label"])})
        if masks:
            terminal.warn(
                f"{len(masks):,} file(s) look like the masks of other images, and are left out: "
                f"{listing(masks, most=3)}. To train on them too, set data.verbatim_labels=true."
            )
        if not self.verbatim_labels and not self.classes:
            _point_out_classes_one_level_down(scanner, folders)
        return Listing.of(root, **found)

    def _unlabelled(self, root: Path) -> Listing:
        found: dict[str, list[Any]] = {"image": [], "split": []}
        scanner = Scanner(self.heic)
        for split, folder in scanner.splits_in(root).items():
            images = [(folder / image).relative_to(root).as_posix() for image in scanner.images_under(folder)]
            found["image"] += images
            found["split"] += [split] * len(images)
        scanner.report()
        if not found["image"]:
            raise UsageError(f"data.root: {root} has no images.")
        return Listing.of(root, **found)

    def _refuse_segmentation_set(self, root: Path, names: set[str]) -> None:
        has_both = names & set(mask_layouts.IMAGE_FOLDERS) and names & set(mask_layouts.MASK_FOLDERS)
        if names == {"images", "masks"} or (has_both and not self.verbatim_labels and not self.classes):
            raise UsageError(f"{root} holds images and masks, not classes. Use experiment=segment.")


def _holds_only_shards(root: Path) -> bool:
    if not root.is_dir():
        return is_shard_name(root.name)
    if any(Scanner().images_under(root)):
        return False
    return any(is_shard_name(path.name) for path in root.rglob("*"))


def _point_out_classes_one_level_down(scanner: Scanner, folders: list[ClassFolder]) -> None:
    first_split = [folder for split, _, folder in folders if split == folders[0][0]]
    inner = Counter(name for folder in first_split for name in scanner.entries(folder)[0])
    shared = [name for name, count in inner.items() if count == len(first_split)]
    if len(shared) > 1 and not {name.lower() for name in shared} & set(mask_layouts.IMAGE_FOLDERS):
        terminal.warn(
            f"The classes are {listing(folder.name for folder in first_split)}, but each holds the folders "
            f"{listing(shared)}. If those are the classes, point data.root one level down. {IF_MEANT}"
        )

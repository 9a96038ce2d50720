from dataclasses import dataclass

from trainkit.data.files.labelled import LabelledImages
from trainkit.data.files.scanning import Scanner, composed, existing_folder
from trainkit.data.files.source import Listing
from trainkit.foundations.errors import UsageError


@dataclass(kw_only=True)
class Folder(LabelledImages):
    """Images in a folder for each class, with or without train, val and test folders above them.

    Args:
        root: The folder.
    """

    root: str

    def list_files(self) -> Listing:
        scanner, found = Scanner(self.heic), Listing(existing_folder(self.root, "data.root"))
        for split, folder in scanner.splits_in(found.root).items():
            classes, loose = scanner.entries(folder)
            scanner.passed_over["image(s) outside any class folder"] += len(loose)
            for name in classes:
                prefix = f"{folder.name}/{name}" if split else name
                images = [f"{prefix}/{image}" for image in scanner.images_under(folder / name)]
                scanner.passed_over[f"folder {prefix} without images"] += not images
                found.images += images
                found.splits += [split] * len(images)
                found.labels += [(composed(name),)] * len(images)
        scanner.report()
        if not found.images:
            raise UsageError(
                f"data.root: {found.root} has no class folders with images, such as cat/1.jpg and dog/1.jpg. "
                "For images whose labels are in a table, use data=manifest."
            )
        if {labels[0].lower() for labels in found.labels} == {"images", "masks"}:
            raise UsageError(f"{found.root} holds images and masks, not classes. Use experiment=segment.")
        return found

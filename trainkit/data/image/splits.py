"""Splits over a store. Crops are resampled on the CPU, as uint8; the rest happens by batch on the device."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainkit.data.augment import Augment, Use
from trainkit.data.image.findings import findings_in
from trainkit.data.image.store import ImageStore, Pixels, Store
from trainkit.data.info import IGNORED
from trainkit.data.preprocessing import resize
from trainkit.data.split import Indices, Inventory, Request, Split, checksum
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import Seeds, seed_globals, uniform

_CROP_ATTEMPTS = 10


class StoredSplit(Split):
    rows: Callable[[Indices], list[dict[str, Any]]] | None = None
    """Gives the user's columns for some of the store's images."""

    def __init__(self, store: ImageStore, files: Indices) -> None:
        self.store, self.files = store, files
        self.sharding = store.sharding(files)
        self._preprocessing = store.preprocessing

    def __len__(self) -> int:
        return len(self.files)

    def name(self, index: int) -> str:
        return self.store.name(int(self.files[index]))

    def hashes(self) -> Indices:
        return self.store.checksums(self.files)[:, 0]

    def cells(self, indices: Indices) -> list[dict[str, Any]]:
        return self.rows(self.files[indices]) if self.rows else super().cells(indices)

    def subset(self, indices: Indices) -> Any:
        part = copy.copy(self)
        part.files = self.files[indices]
        part.sharding = self.store.sharding(part.files)
        return part

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        return findings_in(splits)


class WholeImages(StoredSplit):
    """Labelled images as evaluation sees them."""

    def __init__(self, store: ImageStore, files: Indices, targets: NDArray[Any]) -> None:
        super().__init__(store, files)
        self._every_target, self.targets = targets, targets[files]
        self._augment = Augment()
        self._fingerprint: str | None = None

    def read(self, request: Request) -> tuple[Tensor, Tensor]:
        images = [self._preprocessing.fit(as_tensor(image)) for image in self.store.images(self.files[request.indices])]
        return torch.stack(images), torch.from_numpy(self.targets[request.indices])

    def finish(self, batch: tuple[Tensor, Tensor], request: Request) -> tuple[Tensor, Tensor]:
        targets = batch[1].long() if batch[1].ndim == 1 else batch[1].float()
        return self._augment(batch[0], request.seeds, self._preprocessing), targets

    def fingerprint(self) -> str:
        # Every checkpoint asks for it.
        self._fingerprint = self._fingerprint or checksum(self.store.checksums(self.files), self.targets)
        return self._fingerprint

    def class_counts(self, classes: int) -> list[int]:
        return (
            self.targets.sum(0).tolist()
            if self.targets.ndim > 1
            else np.bincount(self.targets, minlength=classes).tolist()
        )

    def unaugmented(self) -> Split:
        whole = WholeImages(self.store, self.files, self._every_target)
        whole.rows = self.rows
        return whole

    def subset(self, indices: Indices) -> Any:
        part = super().subset(indices)
        part.targets, part._fingerprint = self.targets[indices], None
        return part

    def inventory(self) -> Inventory:
        return Inventory(self.store.checksums(self.files)[:, 0], self.targets)

    def labels(self) -> Indices | None:
        return self.targets.astype(np.int64, copy=False) if self.targets.ndim == 1 else None


class RandomCrops(WholeImages):
    def __init__(
        self,
        store: ImageStore,
        files: Indices,
        targets: NDArray[Any],
        size: tuple[int, int],
        area: tuple[float, float],
        aspect: tuple[float, float],
        transforms: Sequence[Any],
        augment: Augment,
    ) -> None:
        super().__init__(store, files, targets)
        self._size, self._area, self._aspect = size, area, aspect
        self._transforms, self._augment = transforms, augment

    def read(self, request: Request) -> tuple[Tensor, Tensor]:
        files = self.files[request.indices]
        boxes = crop_boxes(self.store.shapes(files), request.seeds, self._area, self._aspect)
        images = torch.empty(len(files), self._preprocessing.channels, *self._size, dtype=torch.uint8)
        for row, (image, box) in enumerate(zip(self.store.images(files), boxes.tolist(), strict=True)):
            top, left, height, width = box
            crop = as_tensor(image[top : top + height, left : left + width])
            images[row] = resize(crop, self._size, self._preprocessing.interpolation)
            if self._transforms:
                images[row] = transformed(self._transforms, int(request.seeds[row]), images[row])[0]
        return images, torch.from_numpy(self.targets[request.indices])


class WholeMasks(StoredSplit):
    """Images at the working resolution, with masks at their own size. A batch is two lists."""

    store: Store

    def __init__(self, store: Store, files: Indices, classes: NDArray[np.int16]) -> None:
        """`classes` has the class of each row of the scan's mask entries."""
        super().__init__(store, files)
        self._classes = classes
        self._first_entry = np.searchsorted(store.scan.mask_entries[:, 0], np.arange(len(store.files.images)))

    def read(self, request: Request) -> Any:
        pairs = [(file, *self.store.get(file)) for file in self.files[request.indices]]
        return [as_tensor(image) for _, image, _ in pairs], [self._labelled(file, codes) for file, _, codes in pairs]

    def finish(self, batch: Any, request: Request) -> Any:
        return [self._preprocessing.normalize(image) for image in batch[0]], [mask.long() for mask in batch[1]]

    def fingerprint(self) -> str:
        return checksum(self.store.scan.checksums[self.files], self._classes)

    def unaugmented(self) -> Split:
        return WholeMasks(self.store, self.files, self._classes)

    def class_counts(self, classes: int) -> list[int]:
        """In pixels."""
        owners, _, _, pixels = self.store.scan.mask_entries.T
        own = np.isin(owners, self.files) & (self._classes >= 0)
        return np.bincount(self._classes[own], pixels[own], classes).astype(np.int64).tolist()

    def _labelled(self, file: int, codes: Any) -> Tensor:
        return torch.from_numpy(self._classes[self._first_entry[file] :].take(codes))


class RandomMaskCrops(WholeMasks):
    """A window of the image at a random scale, and the same window of its mask."""

    def __init__(
        self,
        store: Store,
        files: Indices,
        classes: NDArray[np.int16],
        size: tuple[int, int],
        scale: tuple[float, float],
        transforms: Sequence[Any],
        augment: Augment,
    ) -> None:
        super().__init__(store, files, classes)
        self._size, self._scale, self._transforms, self._augment = size, scale, transforms, augment

    def for_overfitting(self) -> Split:
        return self

    def read(self, request: Request) -> tuple[Tensor, Tensor]:
        grey = (torch.tensor(self._preprocessing.mean) * 255).round().clamp(0, 255).to(torch.uint8)
        images = grey.view(1, -1, 1, 1).repeat(len(request.indices), 1, *self._size)
        masks = torch.full((len(images), *self._size), IGNORED, dtype=torch.int16)
        low, high = self._scale
        for row, (zoom, *places) in enumerate(uniform(request.seeds, Use.CROP, 3).T):
            file = int(self.files[request.indices[row]])
            image, codes = self.store.get(file)
            assert codes is not None
            (rows, into_rows, mask_rows), (columns, into_columns, mask_columns) = (
                _window(
                    image.shape[axis],
                    codes.shape[axis],
                    self._size[axis],
                    low * (high / low) ** zoom,
                    places[axis],
                )
                for axis in (0, 1)
            )
            size = len(mask_rows), len(mask_columns)
            images[row, :, into_rows, into_columns] = resize(
                as_tensor(image[rows, columns]), size, self._preprocessing.interpolation
            )
            masks[row, into_rows, into_columns] = self._labelled(file, codes[mask_rows][:, mask_columns])
            if self._transforms:
                images[row], masks[row] = _transformed_with_mask(
                    self._transforms, int(request.seeds[row]), images[row], masks[row]
                )
        return images, masks

    def finish(self, batch: tuple[Tensor, Tensor], request: Request) -> tuple[Tensor, Tensor]:
        images, masks = batch
        return self._augment(images, request.seeds, self._preprocessing, masks), masks.long()


def crop_boxes(
    shapes: NDArray[np.int64], seeds: Seeds, area: tuple[float, float], aspect: tuple[float, float]
) -> NDArray[np.int64]:
    """Top, left, height and width of a random resized crop in each image, drawn as torchvision does."""
    heights, widths = shapes.T
    draws = uniform(seeds, Use.CROP, 2 * _CROP_ATTEMPTS + 2)
    pixels = heights * widths * (area[0] + (area[1] - area[0]) * draws[2::2])
    ratios = aspect[0] * (aspect[1] / aspect[0]) ** draws[3::2]
    # The last attempt always fits: as much of the image as the range of aspects allows.
    tall = np.vstack([np.sqrt(pixels / ratios), np.minimum(heights, widths / aspect[0])]).round().clip(1)
    wide = np.vstack([np.sqrt(pixels * ratios), np.minimum(widths, heights * aspect[1])]).round().clip(1)
    first = ((tall <= heights) & (wide <= widths)).argmax(0), np.arange(len(seeds))
    height, width = tall[first], wide[first]
    return np.stack([draws[0] * (heights - height + 1), draws[1] * (widths - width + 1), height, width], 1).astype(
        np.int64
    )


def _window(length: int, mask_length: int, crop: int, scale: float, place: float) -> tuple[slice, slice, Indices]:
    """Along one axis: what to take of the image, where it goes in the crop, and the mask's pixels for it."""
    taken = min(length, max(1, round(crop / scale)))
    filled = crop if taken < length else min(crop, max(1, round(taken * scale)))
    start, offset = int(place * (length - taken + 1)), int(place * (crop - filled + 1))
    centres = (start + (np.arange(filled) + 0.5) * taken / filled) * mask_length / length
    return slice(start, start + taken), slice(offset, offset + filled), centres.astype(np.int64)


def as_tensor(pixels: Pixels) -> Tensor:
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1)


def _transformed_with_mask(transforms: Sequence[Any], seed: int, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    from torchvision import tv_tensors

    # Transforms fill with 0, so for now 0 means "ignored".
    image, labels = transformed(transforms, seed, image, tv_tensors.Mask((mask + 1).clamp_min(0)))
    return image, torch.where(labels > 0, labels - 1, IGNORED)


def transformed(transforms: Sequence[Any], seed: int, image: Tensor, *targets: Tensor) -> list[Tensor]:
    """The image, and then the `targets`: torchvision's masks or boxes, which move with it."""
    from torchvision import tv_tensors

    seed_globals(seed)
    sample: Any = [tv_tensors.Image(image), *targets]
    for transform in transforms:
        try:
            result = transform(*sample)
        except (TypeError, ValueError) as error:
            if not type(transform).__module__.startswith("torchvision."):
                raise
            raise UsageError(
                f"data.transforms: {type(transform).__name__} cannot take these samples: {error}"
            ) from None
        sample = list(result) if targets else [result]
        if not isinstance(sample[0], Tensor) or (sample[0].shape, sample[0].dtype) != (
            image.shape,
            torch.uint8,
        ):
            raise UsageError(
                f"data.transforms: {type(transform).__name__} must keep a crop's size and uint8 type. "
                "Set the size with data.image_size, and the normalisation with data.mean and data.std."
            )
    return sample

"""transformers' image models, as trainkit's tasks call them."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.hub import Repository
from trainkit.models.hf import loading
from trainkit.models.hf.base import Facts, Pretrained

_BILINEAR, _BICUBIC = 2, 3  # Pillow's numbers for them


class ImageClassifier(Pretrained):
    auto_class = "AutoModelForImageClassification"
    peft_task = None

    def __init__(self, loaded: loading.Loaded, tokenizer: None, base: Mapping[str, Any] | None) -> None:
        super().__init__(loaded, base)
        # ViT takes only its published size, unless it is told to stretch its positions.
        can_stretch = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if can_stretch else {}

    @staticmethod
    def settings(facts: Facts) -> dict[str, Any] | None:
        if not (facts.has_images and facts.classes):
            return None
        return facts.class_names() | {"problem_type": "multi_label_classification" if facts.multi_label else None}

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.network(pixel_values=pixel_values, **self.options).logits

    def output_of(self, network: Any, batch: Mapping[str, Tensor]) -> Tensor:
        return network(**batch, **self.options).logits

    def save_preprocessing(self, folder: Path, info: Any) -> None:
        if info.preprocessing:
            _save_processor(info.preprocessing, folder)


def published_input(repository: Repository) -> dict[str, Any]:
    """The preprocessing that the weights were trained with, in trainkit's terms."""
    config = repository.load("AutoConfig")  # which first says so if transformers is missing
    import transformers

    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise UsageError(
            f"model.name: {repository.name} is not an image backbone. Name one, such as facebook/dinov2-small."
        )
    processor = repository.load("AutoImageProcessor").to_dict()
    resized = _size(processor.get("size"))
    cropped = _size(processor.get("crop_size")) if processor.get("do_center_crop") else None
    is_normalised = processor.get("do_normalize", True)
    return {
        "image_size": cropped or resized,
        "crop_fraction": processor.get("crop_pct") or min(min(cropped or resized) / min(resized), 1.0),
        "crop_mode": "center" if "shortest_edge" in (processor.get("size") or {}) else "squash",
        "interpolation": "bicubic" if processor.get("resample") == _BICUBIC else "bilinear",
        "mean": processor.get("image_mean", (0.5,) * 3) if is_normalised else (0.0,) * 3,
        "std": processor.get("image_std", (0.5,) * 3) if is_normalised else (1.0,) * 3,
    }


def _save_processor(preprocessing: Any, folder: Path) -> None:
    """The nearest that transformers has to the run's preprocessing: one resize, and a crop from the centre."""
    import transformers

    resize = preprocessing.resize or preprocessing.size
    fits_a_box = not isinstance(preprocessing.resize, int | None) and preprocessing.crop_mode != "squash"
    if preprocessing.channels != 3 or fits_a_box:
        terminal.warn("transformers has no processor for this run's preprocessing, so the folder holds none.")
        return
    transformers.BitImageProcessor(
        size={"shortest_edge": resize} if isinstance(resize, int) else _as_box(resize),
        crop_size=_as_box(preprocessing.size),
        resample=_BICUBIC if preprocessing.interpolation == "bicubic" else _BILINEAR,
        image_mean=list(preprocessing.mean),
        image_std=list(preprocessing.std),
    ).save_pretrained(folder)


def _as_box(size: Sequence[int]) -> dict[str, int]:
    return {"height": size[0], "width": size[1]}


def _size(stated: Mapping[str, int] | None) -> tuple[int, int]:
    side = (stated or {}).get("shortest_edge") or 224
    return (stated or {}).get("height") or side, (stated or {}).get("width") or side

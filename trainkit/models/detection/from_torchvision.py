"""torchvision's detectors, without their own resizing and normalisation, which the data has done."""

import functools
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.tensor_files import read_state_dict
from trainkit.models.detection.base import CANDIDATES, Detector, Targets, best_candidates, counted
from trainkit.models.published_head import PublishedHead
from trainkit.models.transfer import downloading

DEFAULT_NAME = "fcos_resnet50_fpn"
_COCO_ROWS = 91
_TRAINED_WITHOUT_EPSILON = ("fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn")
_SET_ELSEWHERE = ("min_size", "max_size", "image_mean", "image_std", "score_thresh", "nms_thresh", "detections_per_img")


def torchvision_detector(
    num_classes: int,
    in_channels: int = 3,
    restoring: bool = False,
    name: str = DEFAULT_NAME,
    pretrained: bool = True,
    weights: str | None = None,
    options: dict[str, Any] | None = None,
    classes: Sequence[str] = (),
) -> nn.Module:
    """FCOS, RetinaNet, SSD or Faster R-CNN from torchvision, with a head for the data's classes.

    Args:
        name: torchvision's name for the model.
        pretrained: Start from the published COCO weights, and use their normalisation.
        weights: A local file with those weights, instead of a download.
        options: Further arguments of the model's builder, such as `fg_iou_thresh`.
    """
    from torchvision import models

    wrapper = _wrapper_of(name)
    if in_channels != 3:
        raise UsageError("model=torchvision_detector takes colour images. Set data.channels=3.")
    for option in (option for option in options or {} if option.removeprefix("box_") in _SET_ELSEWHERE):
        raise UsageError(f"model.options.{option} has no effect. The data's and the task's keys set this.")
    rows = num_classes + wrapper.background_rows
    network = _built(name, rows, options or {})
    if (pretrained or weights) and not restoring:
        published = models.get_model_weights(name)["DEFAULT"]
        if weights:
            state = read_state_dict(Path(weights).expanduser())
        else:
            with downloading(name):
                state = published.get_state_dict(progress=terminal.console().is_terminal, weights_only=True)
        source = f"model.weights={weights}" if weights else f"COCO weights of {name}"
        wider = functools.partial(_built, name, rows + 1, options or {})
        names = ["__background__"] * wrapper.background_rows + list(classes)
        by_name = PublishedHead(published.meta["categories"], names if len(names) == rows else ())
        by_name.load_with_the_rest(network, wider, _with_current_names(name, state), source)
    if (pretrained or weights) and not name.startswith("ssd") and not name.endswith("_v2"):  # as they were published
        _freeze_batch_norm(network.backbone, epsilon=0.0 if name in _TRAINED_WITHOUT_EPSILON else 1e-5)
    return wrapper(network)


def expected_input(name: str = DEFAULT_NAME, **_others: Any) -> dict[str, Any]:
    """The normalisation that the published weights were trained with."""
    _wrapper_of(name)
    transform = _built(name, _COCO_ROWS, {}).transform
    return {"mean": transform.image_mean, "std": transform.image_std}


torchvision_detector.expected_input = expected_input  # type: ignore[attr-defined]


class _Wrapped(Detector):
    background_rows = 0

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    @property
    def backbone(self) -> nn.Module:
        """So that an optimizer's rule of this name takes it alone."""
        return self.network.backbone

    def count_targets(self, targets: Targets) -> int:
        return len(targets["labels"])

    def _for_each_image(self, targets: Targets) -> list[dict[str, Tensor]]:
        rows = zip(targets["boxes"], targets["labels"] + self.background_rows, counted(targets), strict=True)
        return [{"boxes": boxes[chosen], "labels": labels[chosen]} for boxes, labels, chosen in rows]


class _OneStage(_Wrapped):
    """Each image's loss is taken alone, so that the mean does not depend on how the batch is divided."""

    def forward(self, images: Tensor, targets: Targets | None = None) -> dict[str, Any]:
        levels = list(self.network.backbone(images).values())
        outputs = {name: output.float() for name, output in self.network.head(levels).items()}
        # The anchors take their type from the levels, and half precision cannot tell pixels apart.
        (anchors,) = self.network.anchor_generator(_image_list(images, 1), [level.float() for level in levels])
        if not self.training:
            return best_candidates(self._boxes(outputs["bbox_regression"], anchors), self._scores(outputs))
        assert targets is not None
        losses = [
            self._loss(own, {name: output[row, None] for name, output in outputs.items()}, anchors, levels)
            for row, own in enumerate(self._for_each_image(targets))
        ]
        return {"loss": {f"{name}_loss": torch.stack([one[name] for one in losses]).mean() for name in losses[0]}}

    def _loss(self, target: Any, outputs: Any, anchors: Tensor, levels: list[Tensor]) -> dict[str, Tensor]:
        return self.network.compute_loss([target], outputs, [anchors])

    def _scores(self, outputs: dict[str, Tensor]) -> Tensor:
        return outputs["cls_logits"].sigmoid()

    def _boxes(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        for_each_image = anchors.expand_as(offsets).flatten(0, 1)
        return self.network.box_coder.decode_single(offsets.flatten(0, 1), for_each_image).view_as(offsets)


class _Fcos(_OneStage):
    def _loss(self, target: Any, outputs: Any, anchors: Tensor, levels: list[Tensor]) -> dict[str, Tensor]:
        return self.network.compute_loss([target], outputs, [anchors], [level[0, 0].numel() for level in levels])

    def _scores(self, outputs: dict[str, Tensor]) -> Tensor:
        return (outputs["cls_logits"].sigmoid() * outputs["bbox_ctrness"].sigmoid()).sqrt()

    def _boxes(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        return self.network.box_coder.decode(offsets, anchors)


class _Ssd(_OneStage):
    background_rows = 1

    def forward(self, images: Tensor, targets: Targets | None = None) -> dict[str, Any]:
        side = self.network.transform.fixed_size[0]
        if images.shape[-2:] != (side, side):
            raise UsageError(f"This SSD takes one size only. Set data.image_size={side} data.train_size=null.")
        return super().forward(images, targets)

    def _loss(self, target: Any, outputs: Any, anchors: Tensor, levels: list[Tensor]) -> dict[str, Tensor]:
        from torchvision.ops import box_iou

        matched = torch.full((len(anchors),), -1, device=anchors.device)
        if len(target["boxes"]):
            matched = self.network.proposal_matcher(box_iou(target["boxes"], anchors))
        return self.network.compute_loss([target], outputs, [anchors], [matched])

    def _scores(self, outputs: dict[str, Tensor]) -> Tensor:
        return outputs["cls_logits"].softmax(2)[..., 1:]


class _TwoStage(_Wrapped):
    """Its losses are means over a fixed number of regions from each image."""

    background_rows = 1

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        heads = network.roi_heads
        heads.score_thresh = 1e-4
        heads.nms_thresh = 1.0  # the task suppresses
        heads.detections_per_img = CANDIDATES

    def forward(self, images: Tensor, targets: Targets | None = None) -> dict[str, Any]:
        if torch.compiler.is_exporting():
            raise UsageError("Faster R-CNN exports only as safetensors. FCOS, RetinaNet and SSD export whole.")
        wanted = self._for_each_image(targets) if self.training and targets is not None else None
        listed = _image_list(images, len(images))
        levels = self.network.backbone(images)
        proposals, first_losses = self.network.rpn(listed, levels, wanted)
        found, second_losses = self.network.roi_heads(levels, proposals, listed.image_sizes, wanted)
        if self.training:
            losses = first_losses | second_losses
            return {"loss": {f"{name.removeprefix('loss_')}_loss": loss for name, loss in losses.items()}}
        stacked = {name: torch.stack([_filled_up(one[name]) for one in found]) for name in found[0]}
        return stacked | {"labels": (stacked["labels"] - 1).clamp_min(0)}


_WRAPPERS: dict[str, type[_Wrapped]] = {"fcos": _Fcos, "retinanet": _OneStage, "ssd": _Ssd, "fasterrcnn": _TwoStage}


def _wrapper_of(name: str) -> type[_Wrapped]:
    from torchvision import models

    known = [model for model in models.list_models(models.detection) if model.startswith(tuple(_WRAPPERS))]
    if name not in known:
        raise UsageError(f"model.name: torchvision has no detector of boxes called {name!r}. {suggest(name, known)}")
    return next(wrapper for family, wrapper in _WRAPPERS.items() if name.startswith(family))


def _built(name: str, rows: int, options: dict[str, Any]) -> Any:
    from torchvision import models

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return models.get_model(name, weights=None, weights_backbone=None, num_classes=rows, **options)
    except (TypeError, ValueError, AssertionError) as error:
        raise UsageError(f"Cannot build {name} with {options}: {error}") from None


def _with_current_names(name: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The published files use names that have since changed, and only torchvision's own loading knows them."""
    with suppress(RuntimeError):  # another file than the published one
        as_published = _built(name, _COCO_ROWS, {})
        as_published.load_state_dict(state)
        return as_published.state_dict()
    return state


def _freeze_batch_norm(module: nn.Module, epsilon: float) -> None:
    from torchvision.ops import FrozenBatchNorm2d

    for name, child in module.named_children():
        if isinstance(child, nn.BatchNorm2d):
            frozen = FrozenBatchNorm2d(child.num_features, epsilon)
            frozen.load_state_dict(child.state_dict())
            setattr(module, name, frozen)
        else:
            _freeze_batch_norm(child, epsilon)


def _image_list(images: Tensor, count: int) -> Any:
    from torchvision.models.detection.image_list import ImageList

    return ImageList(images, [tuple(images.shape[-2:])] * count)


def _filled_up(rows: Tensor) -> Tensor:
    return F.pad(rows, (0, 0) * (rows.ndim - 1) + (0, CANDIDATES - len(rows)))

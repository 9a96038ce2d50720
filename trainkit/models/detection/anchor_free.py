import math
import re
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError
from trainkit.models import from_timm
from trainkit.models.depthwise import keep_slow_depthwise_in_fp32
from trainkit.models.detection.aligned_loss import aligned_loss
from trainkit.models.detection.base import Detector, Targets, best_candidates
from trainkit.models.pyramid import conv_block, pyramid_layers, resized, top_down

_STRIDE = 8
_FIRST_SCORE = 0.01
_FIRST_REACH = 2.5 * _STRIDE
_LARGEST_EXPONENT = 6


class AnchorFree(Detector):
    """A compact detector on a timm backbone: for each cell of 8×8 pixels, a score for each class and one box.

    Args:
        name: timm's name for the backbone.
        pretrained: Start the backbone from its published weights, and use their normalisation.
        weights: A local file with those weights, instead of a download.
        width: Channels of the neck and the head.
        freeze_early: Freeze the early layers of a pretrained backbone, up to stride 4.
        options: Further arguments of `timm.create_model`.
    """

    channels_last = True
    expected_input = staticmethod(from_timm.expected_input)

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 3,
        input_shape: tuple[int, ...] | None = None,
        restoring: bool = False,
        name: str = "mobilenetv4_conv_small.e2400_r224_in1k",
        pretrained: bool = True,
        weights: str | None = None,
        width: PositiveInt = 64,
        freeze_early: bool = True,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        sized = from_timm.size_argument(name, input_shape)
        arguments = {"features_only": True, "in_chans": in_channels, "out_indices": (-3, -2, -1), **sized}
        source = (False, None) if restoring else (pretrained, weights)
        backbone: Any = from_timm.create(name, *source, **arguments | (options or {}))
        keep_slow_depthwise_in_fp32(backbone)
        self.backbone = backbone
        self._only_size = sized.get("img_size")
        if freeze_early and (pretrained or weights) and in_channels == 3:
            _freeze_early_layers(self.backbone)

        self.lateral, self.smooth = pyramid_layers(backbone.feature_info.channels(), width)
        self.box_tower = conv_block(width, width, 3)
        self.class_tower = conv_block(width, width, 3)
        self.head = nn.ModuleDict({"boxes": nn.Conv2d(width, 4, 1), "classes": nn.Conv2d(width, num_classes, 1)})
        for layer, bias in zip(self.head.values(), (0, math.log(_FIRST_SCORE / (1 - _FIRST_SCORE))), strict=True):
            nn.init.normal_(layer.weight, std=0.01)  # type: ignore[arg-type]
            nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]

    def get_classifier(self) -> nn.Module:
        """The output layers, under timm's name for them, which the optimizers ask."""
        return self.head

    def forward(self, images: Tensor, targets: Targets | None = None) -> dict[str, Any]:
        features = self._merged(images)
        logits = _by_cell(self.head["classes"](self.class_tower(features)))
        exponents = _by_cell(self.head["boxes"](self.box_tower(features)))
        with torch.autocast(images.device.type, enabled=False):  # half precision cannot tell pixels apart
            reach = _FIRST_REACH * exponents.clamp_max(_LARGEST_EXPONENT).exp()  # to the left, top, right and bottom
            centres = _centres(features.shape[-2], features.shape[-1], images.device)
            boxes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2)
            result: dict[str, Any] = {} if self.training else best_candidates(boxes, logits.sigmoid())
            if targets is not None:
                result["loss"] = aligned_loss(logits, boxes, centres, _STRIDE, targets)
        return result

    def _merged(self, images: Tensor) -> Tensor:
        """The backbone's levels, from the coarsest down, as one map with a position for each cell."""
        if self._only_size and images.shape[-2:] != self._only_size:
            raise UsageError("This backbone takes inputs of one size only. Set data.train_size=null.")
        levels = self.backbone(images)
        if getattr(self.backbone, "output_fmt", None) == "NHWC":
            levels = [level.permute(0, 3, 1, 2) for level in levels]
        merged = top_down(levels, self.lateral, self.smooth)[-1]
        cells = tuple(math.ceil(side / _STRIDE) for side in images.shape[-2:])
        return merged if merged.shape[-2:] == cells else resized(merged, cells)


def _by_cell(outputs: Tensor) -> Tensor:
    return outputs.float().flatten(2).transpose(1, 2)


def _centres(rows: int, columns: int, device: torch.device) -> Tensor:
    y, x = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    return (torch.stack([x, y], dim=2).flatten(0, 1) + 0.5) * _STRIDE


def _freeze_early_layers(backbone: Any) -> None:
    """They find edges and textures in any photo, and their large maps would take much of a step's time."""

    def dotted(name: str) -> str:
        return re.sub(r"[._]", ".", name) + "."  # timm flattens `stages.0` to `stages_0`

    early = tuple(dotted(level["module"]) for level in backbone.feature_info.info if level["reduction"] < _STRIDE)
    modules = list(backbone.named_modules())
    last = max((place for place, (name, _) in enumerate(modules) if dotted(name).startswith(early)), default=0)
    for _, module in modules[1 : last + 1]:
        if not list(module.children()) or list(module.parameters(recurse=False)):
            module.requires_grad_(False)
            module.eval()

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations.arguments import BelowOne, PositiveInt
from trainkit.models import from_timm


class FPN(nn.Module):
    """A light feature-pyramid segmenter on a timm backbone. It takes images of any size.

    Args:
        name: timm's name for the backbone.
        pretrained: Start the backbone from its published weights, and use their normalisation.
        weights: A local file with those weights, instead of a download.
        width: Channels of the decoder.
        dropout: Probability of dropping a channel before the output layer.
        auxiliary: While training, also predict from the second coarsest level, as the output `aux`.
        options: Further arguments of `timm.create_model`.
    """

    channels_last = True
    expected_input = staticmethod(from_timm.expected_input)

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 3,
        restoring: bool = False,
        name: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        weights: str | None = None,
        width: PositiveInt = 64,
        dropout: BelowOne = 0.1,
        auxiliary: bool = True,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if restoring:
            pretrained, weights = False, None
        arguments = {"features_only": True, "in_chans": in_channels, "out_indices": (-4, -3, -2, -1)}
        backbone: Any = from_timm.create(name, pretrained, weights, **arguments | (options or {}))
        self.backbone, depths = backbone, backbone.feature_info.channels()
        self.lateral = nn.ModuleList(conv_block(depth, width, 1) for depth in depths)
        self.smooth = nn.ModuleList(conv_block(width, width, 3) for _ in depths[:-1])
        self.aux_head = nn.Conv2d(width, num_classes, 1) if auxiliary else None
        self.head = nn.Sequential(nn.Dropout2d(dropout), nn.Conv2d(width, num_classes, 1))

    def forward(self, images: Tensor) -> Tensor | dict[str, Tensor]:
        *finer, merged = (lateral(level) for lateral, level in zip(self.lateral, self.backbone(images), strict=True))
        pyramid = []
        for smooth, level in zip(self.smooth, reversed(finer), strict=True):
            merged = smooth(level + _enlarge(merged, level))
            pyramid.append(merged)
        logits = _enlarge(self.head(merged), images)
        if self.training and self.aux_head is not None:
            return {"out": logits, "aux": self.aux_head(pyramid[0])}
        return logits


def conv_block(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _enlarge(features: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(features, size=like.shape[-2:], mode="bilinear")

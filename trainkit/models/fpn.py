from typing import Any

from torch import Tensor, nn

from trainkit.foundations.arguments import BelowOne, PositiveInt
from trainkit.models import from_timm
from trainkit.models.pyramid import pyramid_layers, resized, top_down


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
        self.backbone = backbone
        self.lateral, self.smooth = pyramid_layers(backbone.feature_info.channels(), width)
        self.aux_head = nn.Conv2d(width, num_classes, 1) if auxiliary else None
        self.head = nn.Sequential(nn.Dropout2d(dropout), nn.Conv2d(width, num_classes, 1))

    def forward(self, images: Tensor) -> Tensor | dict[str, Tensor]:
        pyramid = top_down(self.backbone(images), self.lateral, self.smooth)
        logits = resized(self.head(pyramid[-1]), images.shape[-2:])
        if self.training and self.aux_head is not None:
            return {"out": logits, "aux": self.aux_head(pyramid[0])}
        return logits

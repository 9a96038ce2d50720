"""Features of a vision transformer. They say what an object is, which few photos cannot teach a small model."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations.errors import UsageError
from trainkit.models import from_timm
from trainkit.models.pyramid import conv_block, resized

_PIXELS_FOR_A_TOKEN = 18


class Context(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(self, name: str, pretrained: bool, weights: str | None, preprocessing: Any, width: int) -> None:
        import timm

        super().__init__()
        if not timm.models.is_model_in_modules(name, ["vision_transformer"]) or preprocessing.channels not in (1, 3):
            raise UsageError(
                "model.context takes one of timm's plain vision transformers, "
                "such as vit_small_patch14_dinov2.lvd142m, and grey or colour images."
            )
        arguments = {"num_classes": 0, "dynamic_img_size": True}
        transformer: Any = from_timm.create(name, pretrained, weights, "model.context_weights", **arguments)
        transformer.norm = transformer.fc_norm = nn.Identity()  # unused, so they would get no gradient
        self.transformer = transformer
        depth = len(transformer.blocks)
        self._blocks = sorted({depth // 2 - 1, depth * 3 // 4 - 1, depth - 1})
        self.lateral = conv_block(len(self._blocks) * transformer.embed_dim, width, 1)

        # From the backbone's normalisation to the transformer's.
        expected = from_timm.expected_input(name)
        given = preprocessing.mean, preprocessing.std, expected["mean"], expected["std"]
        mean, std, own_mean, own_std = (torch.tensor(values).view(-1, 1, 1) for values in given)
        self.register_buffer("scale", std / own_std)
        self.register_buffer("shift", (mean - own_mean) / own_std)

    def forward(self, images: Tensor) -> Tensor:
        patch = self.transformer.patch_embed.patch_size[0]
        size = [patch * max(1, round(side / _PIXELS_FOR_A_TOKEN)) for side in images.shape[-2:]]
        inputs = resized(images, size) * self.scale + self.shift
        maps = self.transformer.forward_intermediates(inputs, self._blocks, output_fmt="NLC", intermediates_only=True)
        tokens = torch.cat([F.layer_norm(one, one.shape[-1:]) for one in maps], dim=2)
        features: Tensor = self.lateral(tokens.unflatten(1, [side // patch for side in size]).permute(0, 3, 1, 2))
        return features

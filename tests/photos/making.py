"""A tiny image backbone, and photos that are more than noise."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.support import write_image

TINTS = {"blue": (0, 0, 1), "green": (0, 1, 0), "red": (1, 0, 0)}


def make_backbone(folder, kind="Dinov2", seed=0):
    """As a folder that `model=hf` takes for a published one."""
    import transformers

    torch.manual_seed(seed)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    more = {"mlp_ratio": 1} if kind == "Dinov2" else {"intermediate_size": 24}
    config = getattr(transformers, f"{kind}Config")(**sizes, **more)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    crop = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
    transformers.BitImageProcessor(**crop, image_mean=[0.4, 0.5, 0.6], image_std=[0.2] * 3).save_pretrained(folder)
    return Path(folder).absolute()


def scene(generator, tint=(0, 0, 0)):
    """Smooth blotches with finer detail, so that a resized copy can be recognised."""
    size = tuple(generator.integers(70, 110, 2).tolist())
    layers = [
        np.asarray(Image.fromarray(generator.integers(0, 256, (cells, cells), np.uint8)).resize(size, Image.BICUBIC))
        for cells in (4, 14)
    ]
    return (0.35 * layers[0] + 0.25 * layers[1])[..., None] + 100 * np.array(tint)


def make_scenes(root, count=12, seed=0):
    generator = np.random.default_rng(seed)
    for name, tint in TINTS.items():
        for index in range(count):
            write_image(Path(root, name, f"{seed}-{index}.png"), scene(generator, tint))
    return Path(root).absolute()

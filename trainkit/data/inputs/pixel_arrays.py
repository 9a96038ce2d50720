"""Pixels that a caller passes as a tensor or an array, read as a file with the same values would be."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainkit.data.image import pixel_range, pixels
from trainkit.data.image.raster import Raster
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.errors import UsageError


def read_array(source: Any, preprocessing: Preprocessing) -> Raster:
    """The bands that the model takes."""
    values = _on_the_models_scale(_with_bands_last(source), preprocessing)
    count = values.shape[2]
    bands = preprocessing.bands
    if bands is None or bands == "first":
        if count not in (1, 3, 4):
            raise UsageError(
                f"The model takes {preprocessing.channels} channel(s), not {count}. "
                "A tensor is C×H×W, and a NumPy array H×W×C."
            )
        return Raster(values, ends_with_alpha=count == 4, is_deep_colour=count > 1 and values.dtype == np.uint16)
    if bands != "all" and count == len(bands) < max(bands):  # the caller has chosen them already
        return Raster(values)
    return pixels.select_bands(Raster(values), preprocessing)


def _with_bands_last(source: Any) -> NDArray[Any]:
    if not isinstance(source, Tensor | np.ndarray) or source.ndim not in (2, 3):
        raise UsageError("Give a path, a PIL image, a C×H×W tensor or an H×W×C array.")
    if isinstance(source, Tensor):
        tensor = source.float() if source.dtype == torch.bfloat16 else source  # NumPy lacks that type
        source = tensor.reshape(-1, *tensor.shape[-2:]).permute(1, 2, 0).numpy(force=True)
    if source.dtype.kind not in "uif":
        raise UsageError(f"Give pixels as whole numbers or floats, not as {source.dtype}.")
    return np.atleast_3d(source)


def _on_the_models_scale(values: NDArray[Any], preprocessing: Preprocessing) -> NDArray[Any]:
    stored = preprocessing.pixel_range
    if values.dtype == np.uint8:
        return values
    if stored is None or stored == "per_file":
        if not pixel_range.has_evident_range(values):
            raise UsageError("Give plain pixels, as uint8 or floats from 0 to 1: the predictor normalises them.")
        return pixel_range.to_eight_bits(values, None, None)
    # A few 16-bit files among photos give this range too, and on it floats up to 1 could only be black.
    if tuple(stored) == pixel_range.SIXTEEN_BITS and pixel_range.are_fractions(values):
        return pixel_range.to_eight_bits(values, None, None)
    return values

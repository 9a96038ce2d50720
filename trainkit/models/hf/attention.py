"""`model.attention`. Flash attention takes packed samples by their lengths; other kernels need a mask over each row."""

import importlib.util
from contextlib import suppress
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.foundations.errors import UsageError, in_brief, require_packages
from trainkit.foundations.hub import quietly
from trainkit.foundations.precision import Placement

Attention = Literal["auto", "sdpa", "eager", "flex_attention", "flash_attention_2", "flash_attention_3"]

# Without its package, transformers would fetch a kernel's code from the hub.
_FLASH_MODULES = {"flash_attention_3": "flash_attn_interface", "flash_attention_2": "flash_attn"}


def use_attention(network: Any, wanted: Attention, placement: Placement | None) -> str | None:
    """Returns the kernel's name, or None for transformers' default. A kernel for GPUs is only used in training."""
    has_16_bits = network.dtype != torch.float32
    is_on_cuda = placement is not None and placement.device.type == "cuda"
    can_flash = is_on_cuda and placement and (has_16_bits or placement.evaluation_precision != "fp32")
    if wanted == "auto":
        for name, module in _FLASH_MODULES.items() if can_flash else ():
            with suppress(UsageError):  # the architecture may lack it
                if importlib.util.find_spec(module):
                    return _switched(network, name)
        return None
    if wanted not in ("sdpa", "eager") and placement is None:
        return None
    if wanted == "flex_attention" and not is_on_cuda:
        raise UsageError("model.attention=flex_attention trains only on a CUDA GPU. Use auto.")
    if wanted in _FLASH_MODULES:
        if not can_flash:
            raise UsageError(
                f"model.attention={wanted} needs a CUDA GPU, and frozen weights in 16 bits or else "
                "trainer.precision=bf16 with eval.autocast=true. Use auto."
            )
        require_packages(f"model.attention={wanted}", {_FLASH_MODULES[wanted]: "flash-attn"})
    return _switched(network, wanted)


def sample_bounds(position_ids: Tensor) -> dict[str, Any]:
    """For a variable-length kernel. transformers finds them itself only in a batch of one row."""
    starts = (position_ids.flatten() == 0).nonzero()[:, 0]
    bounds = F.pad(starts, (0, 1), value=position_ids.numel()).int()
    width = position_ids.shape[1]
    return {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": width, "max_length_k": width}


def _switched(network: Any, name: str) -> str:
    try:
        with quietly():
            network.set_attn_implementation(name)
    except (ValueError, ImportError) as error:
        raise UsageError(f"model.attention={name}: {in_brief(error)}") from None
    if network.config._attn_implementation != name:  # transformers only logs that
        raise UsageError(f"model.attention: {type(network).__name__} cannot change to {name}. Use auto.")
    return name

import os
import re
from typing import NamedTuple

import torch

from trainkit.foundations.torch_internals import cpu_has_bf16

_SETS_WITH_BF16 = re.compile("BF16|FP16|AMX|AVX10|ALL|DEFAULT", re.IGNORECASE)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Placement(NamedTuple):
    """Where and how a model will train."""

    device: torch.device
    precision: str
    evaluation_precision: str
    is_sharded: bool


def computes_in(device: torch.device, dtype: torch.dtype) -> bool:
    if dtype == torch.bfloat16:
        return has_bf16_instructions(device)
    return dtype == torch.float32 or device.type != "cpu"


def has_bf16_instructions(device: torch.device) -> bool:
    """Without them, bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    most_allowed = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    return device.type == "cpu" and cpu_has_bf16() and bool(_SETS_WITH_BF16.search(most_allowed))

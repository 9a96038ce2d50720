import os
import re

import torch

from trainkit.foundations.torch_internals import cpu_has_bf16

_SETS_WITH_BF16 = re.compile("BF16|FP16|AMX|AVX10|ALL|DEFAULT", re.IGNORECASE)


def has_bf16_instructions(device: torch.device) -> bool:
    """Without them, bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    most_allowed = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    return device.type == "cpu" and cpu_has_bf16() and bool(_SETS_WITH_BF16.search(most_allowed))

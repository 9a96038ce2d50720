"""Choosing the device, its precision and its memory layout.

A device is whatever torch reports as its accelerator, and is asked through torch's module for it.
"""

import math
import socket
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from trainkit.foundations import cores, process
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.precision import has_bf16_instructions

_NO_AUTOCAST = nullcontext()


def available() -> list[str]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return ["cpu"]
    if accelerator.type == "mps":
        return ["mps", "cpu"]
    count = torch.get_device_module(accelerator).device_count()
    return [*(f"{accelerator.type}:{index}" for index in range(count)), "cpu"]


def pick(wanted: str, key: str = "trainer.device") -> torch.device:
    present = available()
    is_alone = process.world_size() == 1
    if not is_alone and (wanted == "mps" or ":" in wanted):
        raise UsageError(f"{key}={wanted} is one device, for several processes. Use cuda or cpu.")
    if wanted == "auto":
        wanted = present[0].partition(":")[0] if is_alone or "cuda:0" in present else "cpu"
    is_numbered = f"{wanted}:0" in present
    # srun --gpus-per-task=1 shows each task only its own GPU, as number 0.
    sees_only_its_own = process.is_srun_rank() and f"{wanted}:1" not in present
    index = 0 if sees_only_its_own else process.local_rank()
    name = f"{wanted}:{index}" if is_numbered else wanted
    if name not in present:
        raise UsageError(f"{key}: there is no {name} here. Available: {', '.join(present)}.")
    device = torch.device(name)
    if device.index is not None:
        torch.get_device_module(device).set_device(device)
    return device


def refuse_shared_gpu(device: torch.device, group: Group) -> None:
    """A task that sees one GPU cannot tell by itself whether the others see the same one. Collective."""
    if not process.is_srun_rank():
        return
    gpu = None
    if device.type == "cuda":
        gpu = socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)
    gpus = group.gather(gpu)
    for rank, other in enumerate(gpus):
        if other is not None and gpus.index(other) != rank:
            raise UsageError(
                f"Tasks {gpus.index(other)} and {rank} have the same GPU, on {other[0]}. "
                "Ask SLURM for as many GPUs as tasks, as in --ntasks-per-node=4 --gpus-per-node=4."
            )


def describe(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def precision_on(device: torch.device, wanted: str) -> str:
    if wanted in ("auto", "bf16_or_fp32"):
        if has_bf16_instructions(device):
            return "bf16"
        return "fp16" if wanted == "auto" and _has_tensor_cores(device) else "fp32"
    if wanted == "bf16" and device.type == "cuda" and not has_bf16_instructions(device):
        raise UsageError(f"trainer.precision: {describe(device)} has no bf16. Use fp16.")
    return wanted


def _has_tensor_cores(device: torch.device) -> bool:
    """As a V100 or a T4 has. On earlier GPUs, fp16 gains little or is slower."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    if precision == "fp32":
        return _NO_AUTOCAST
    return torch.autocast(device.type, torch.bfloat16 if precision == "bf16" else torch.float16)


def set_layout(model: nn.Module, layout: torch.memory_format) -> None:
    """Activations follow the convolutions' weights, so inputs need no converting."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            weight = dict(module.named_parameters(recurse=False)).get("weight")  # weight norm computes its own
            if weight is not None:
                weight.data = weight.data.clone(memory_format=layout)


def memory_of(device: torch.device, processes: int = 1) -> float:
    """Bytes that one of so many processes on this machine may use. Infinite where the device does not tell."""
    if device.type == "cpu":
        return process.machine_memory() / processes / cores.trials_at_once()
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    properties_of = getattr(torch.get_device_module(device), "get_device_properties", None)
    return properties_of(device).total_memory if properties_of else math.inf


def peak_memory(device: torch.device) -> int:
    """Bytes: of the GPU when training on one, otherwise of this process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return process.peak_memory()

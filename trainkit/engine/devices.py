"""Choosing the device, and setting torch up for it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn

from trainkit.engine.settings import Settings
from trainkit.foundations import process
from trainkit.foundations.errors import UsageError

_NO_AUTOCAST = nullcontext()


def available() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    return [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def pick(wanted: str, key: str = "trainer.device") -> torch.device:
    present, alone = available(), process.world_size() == 1
    if not alone and (wanted == "mps" or wanted.startswith("cuda:")):
        raise UsageError(f"{key}={wanted} is one device, for several processes. Use cuda or cpu.")
    if wanted == "auto":
        wanted = "cuda" if "cuda:0" in present else present[0] if alone else "cpu"
    name = f"cuda:{process.local_rank()}" if wanted == "cuda" else wanted
    if name not in present:
        shown = name if "cuda:0" in present else wanted
        raise UsageError(f"{key}: there is no {shown} here. Available: {', '.join(present)}.")
    device = torch.device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def precision_on(device: torch.device, wanted: str) -> str:
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if wanted == "bf16" and device.type == "cuda" and not has_bf16:
        raise UsageError(f"trainer.precision: {torch.cuda.get_device_name(device)} has no bf16. Use fp16.")
    if device.type == "cpu":  # without its own instructions, bf16 is several times slower than fp32
        has_bf16 = torch.cpu._is_avx512_bf16_supported()
    return wanted if wanted != "auto" else "bf16" if has_bf16 else "fp32"


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    if precision == "fp32":
        return _NO_AUTOCAST
    return torch.autocast(device.type, torch.bfloat16 if precision == "bf16" else torch.float16)


@contextmanager
def configured(device: torch.device, settings: Settings) -> Iterator[None]:
    """Apply the settings that torch keeps globally, and put them back afterwards."""
    threads, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    flags = (cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32) if device.type == "cuda" else None
    if settings.threads:
        torch.set_num_threads(settings.threads)
    if settings.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if flags:
        cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = (
            not settings.deterministic,
            settings.tf32,
            settings.tf32,
        )
    try:
        yield
    finally:
        if settings.threads:
            torch.set_num_threads(threads)
        if settings.deterministic:
            torch.use_deterministic_algorithms(deterministic)
        if flags:
            cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = flags


def set_layout(model: nn.Module, layout: torch.memory_format) -> None:
    """Activations follow the convolutions' weights, so inputs need no converting."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and "weight" in module._parameters:
            module.weight.data = module.weight.data.clone(memory_format=layout)


def peak_memory(device: torch.device) -> int:
    """Bytes: of the GPU when training on one, otherwise of this process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return process.peak_memory()

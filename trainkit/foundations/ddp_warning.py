"""Hides one warning of DDP's, without lowering torch's log level, which would hide NCCL's too."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


@functools.cache
def hide_unused_parameters_warning() -> None:
    """Each rank would advise turning off `find_unused_parameters`, which trainkit needs. Collective.

    The warning comes from C++, where no filter reaches, but only once in a process. So a throwaway model draws it.
    """
    if "gloo" not in dist.get_backend():  # a script's own group may have NCCL alone
        return
    with torch.random.fork_rng(devices=[]):
        throwaway = DistributedDataParallel(nn.Linear(1, 1, device="cpu"), find_unused_parameters=True)
    with torch.enable_grad(), _standard_error_dropped():
        throwaway(torch.zeros(1, device="cpu"))


@contextmanager
def _standard_error_dropped() -> Iterator[None]:
    original = os.dup(2)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
        os.close(nowhere)

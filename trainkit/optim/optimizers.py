"""torch's optimizers, with their fused kernels wherever those apply."""

from typing import Any

import torch
from torch import nn

from trainkit.foundations import dtensors
from trainkit.foundations.arguments import BelowOne, NonNegative, Positive

Groups = list[dict[str, Any]]
Betas = tuple[BelowOne, BelowOne]


def sgd(
    params: Groups,
    model: nn.Module,
    lr: NonNegative = 0.1,
    momentum: BelowOne = 0.9,
    nesterov: bool = True,
    weight_decay: NonNegative = 5e-4,
) -> torch.optim.Optimizer:
    """Stochastic gradient descent.

    Args:
        lr: The learning rate, which the schedule multiplies.
        momentum: The momentum factor. 0 turns it off.
        nesterov: Use Nesterov's form of the momentum.
        weight_decay: An L2 penalty.
    """
    nesterov = nesterov and momentum > 0
    is_sharded = any(map(dtensors.is_sharded, model.parameters()))  # DTensor has no rule for the fused kernel
    fused = None if is_sharded else can_fuse(params, model)
    optimizer = torch.optim.SGD(params, lr, momentum, 0, weight_decay, nesterov, fused=fused)
    # The fused kernel wants every momentum buffer or none, which fails once a parameter misses a step.
    # Without dampening, starting from zero gives the same updates.
    for group in optimizer.param_groups if momentum else ():
        for parameter in group["params"]:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def adam(
    params: Groups,
    model: nn.Module,
    lr: NonNegative = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.0,
) -> torch.optim.Optimizer:
    """Adam.

    Args:
        lr: The learning rate, which the schedule multiplies.
        betas: Decay of the running means of the gradient and of its square.
        eps: Added to the denominator.
        weight_decay: An L2 penalty.
    """
    return torch.optim.Adam(params, lr, as_floats(betas), eps, weight_decay, fused=can_fuse(params, model))


def adamw(
    params: Groups,
    model: nn.Module,
    lr: NonNegative = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.05,
) -> torch.optim.Optimizer:
    """Adam with decoupled weight decay.

    Args:
        lr: The learning rate, which the schedule multiplies.
        betas: Decay of the running means of the gradient and of its square.
        eps: Added to the denominator.
        weight_decay: Each step shrinks the weights by lr times this.
    """
    return torch.optim.AdamW(params, lr, as_floats(betas), eps, weight_decay, fused=can_fuse(params, model))


def rmsprop(
    params: Groups,
    lr: NonNegative = 1e-3,
    alpha: BelowOne = 0.99,
    eps: Positive = 1e-8,
    momentum: BelowOne = 0.0,
    weight_decay: NonNegative = 0.0,
    centered: bool = False,
) -> torch.optim.Optimizer:
    """RMSprop.

    Args:
        lr: The learning rate, which the schedule multiplies.
        alpha: Decay of the running mean of the squared gradient.
        eps: Added to the denominator.
        momentum: The momentum factor. 0 turns it off.
        weight_decay: An L2 penalty.
        centered: Divide by the gradient's deviation rather than its root mean square.
    """
    return torch.optim.RMSprop(params, lr, alpha, eps, weight_decay, momentum, centered=centered)


def can_fuse(groups: Groups, model: nn.Module) -> bool:
    sparse = any(getattr(module, "sparse", False) is True for module in model.modules())
    parameters = [parameter for group in groups for parameter in group["params"]]
    return not sparse and all(p.is_floating_point() and p.device.type in ("cpu", "cuda") for p in parameters)


def as_floats(betas: Betas) -> tuple[float, float]:
    return float(betas[0]), float(betas[1])

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainkit.foundations import dtensors
from trainkit.foundations.arguments import BelowOne, NonNegative
from trainkit.foundations.heads import DenseOrConvolution, find_head
from trainkit.foundations.precision import has_bf16_instructions
from trainkit.optim.optimizers import Betas, Groups, as_floats, can_fuse

_POLYNOMIAL = 3.4445, -4.7750, 2.0315  # Keller Jordan's coefficients, which torch.optim.Muon has too
_ITERATIONS = 5
_SMALLEST_NORM = 1e-7


class Muon(torch.optim.Optimizer):
    """Muon for the hidden dense and convolution weights, and AdamW for all the other parameters.

    Args:
        lr: Muon's learning rate, which the schedule multiplies.
        momentum: Muon's momentum, in Nesterov's form.
        weight_decay: Each step shrinks the weights by their learning rate times this.
        adamw_lr: The learning rate of biases, normalisation, embeddings and the head.
        adamw_betas: AdamW's betas.
        precision: The precision of the orthogonalisation. `auto` takes bf16 where the device has instructions for it.
    """

    def __init__(
        self,
        params: Groups,
        model: nn.Module,
        lr: NonNegative = 0.02,
        momentum: BelowOne = 0.9,
        weight_decay: NonNegative = 0.01,
        adamw_lr: NonNegative = 3e-3,
        adamw_betas: Betas = (0.9, 0.99),
        precision: Literal["auto", "bf16", "fp32"] = "auto",
    ) -> None:
        head = set(find_head(model).parameters())
        layers = (m for m in model.modules() if isinstance(m, DenseOrConvolution))
        hidden = {layer.weight for layer in layers} - head
        self._adamw_options = {"betas": as_floats(adamw_betas), "fused": can_fuse(params, model)}
        groups = []
        for group in params:
            matrices = [parameter for parameter in group["params"] if parameter in hidden]
            others = [parameter for parameter in group["params"] if parameter not in hidden]
            groups.append(group | {"params": matrices, "muon": True, "momentum": momentum})
            groups.append(group | {"params": others, "muon": False, "name": f"{group['name']}_adamw", "lr": adamw_lr})
        super().__init__([group for group in groups if group["params"]], {"lr": lr, "weight_decay": weight_decay})
        self._adamw: dict[int, torch.optim.AdamW] = {}
        device = next(model.parameters(), torch.zeros(())).device
        uses_bf16 = precision == "bf16" or (precision == "auto" and has_bf16_instructions(device))
        self._orthogonalised = _orthogonalised_in_bf16 if uses_bf16 else _orthogonalised_in_fp32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for number, group in enumerate(self.param_groups):
            if group.get("muon"):
                self._muon_step(group)
                continue
            if number not in self._adamw:
                self._adamw[number] = self._adamw_for(group["params"])
            self._adamw[number].param_groups[0].update(lr=group["lr"], weight_decay=group["weight_decay"])
            self._adamw[number].step()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._adamw = {}

    def _muon_step(self, group: dict[str, Any]) -> None:
        rate = group["lr"]
        for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
            gradient = parameter.grad.flatten(1)
            state = self.state[parameter]
            if "momentum_buffer" not in state:
                state["momentum_buffer"] = torch.zeros_like(gradient)
            state["momentum_buffer"].lerp_(gradient, 1 - group["momentum"])
            # Under FSDP each rank keeps its rows of the momentum, and orthogonalises the whole matrix.
            nesterov = dtensors.whole(gradient.lerp(state["momentum_buffer"], group["momentum"]))

            rows, columns = gradient.shape
            update = self._orthogonalised(nesterov.T).T if rows > columns else self._orthogonalised(nesterov)
            parameter.mul_(1 - rate * group["weight_decay"])
            update = dtensors.fitted_to(parameter, update.reshape(parameter.shape))
            parameter.add_(update, alpha=-rate * math.sqrt(max(1, rows / columns)))

    def _adamw_for(self, parameters: list[Tensor]) -> torch.optim.AdamW:
        """It keeps its state in this optimizer's."""
        adamw = torch.optim.AdamW(parameters, **self._adamw_options)  # type: ignore[arg-type]
        for parameter in parameters:
            state = adamw.state[parameter] = self.state[parameter]
            if "step" in state and self._adamw_options["fused"]:
                state["step"] = state["step"].to(parameter.device)
        return adamw


def _orthogonalised_in_bf16(wide: Tensor) -> Tensor:
    """Newton-Schulz: multiplying by a polynomial of the Gram matrix drives the singular values towards 1."""
    constant, linear, quadratic = _POLYNOMIAL
    wide = wide.bfloat16()
    wide = wide / wide.norm().clamp_min(_SMALLEST_NORM)
    for _ in range(_ITERATIONS):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=linear, alpha=quadratic), wide, beta=constant)
    return wide


def _orthogonalised_in_fp32(wide: Tensor) -> Tensor:
    """The same iteration on the small Gram matrix alone, so that the wide one is multiplied only twice.

    That squares the rounding errors, which fp32 can afford and bf16 cannot.
    """
    constant, linear, quadratic = _POLYNOMIAL
    wide = wide.float()
    wide = wide / wide.norm().clamp_min(_SMALLEST_NORM)
    gram = wide @ wide.T
    product = torch.eye(len(gram), device=gram.device)
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=linear, alpha=quadratic)
        factor.diagonal().add_(constant)
        product = factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return product @ wide

from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations.arguments import BelowOne, NonNegative
from trainkit.optim.groups import DenseOrConvolution, find_head
from trainkit.optim.optimizers import Betas, Groups, as_floats, can_fuse


class Muon(torch.optim.Optimizer):
    """Muon for the hidden dense and convolution weights, and AdamW for all the other parameters.

    Args:
        lr: Muon's learning rate, which the schedule multiplies.
        momentum: Muon's momentum, in Nesterov's form.
        weight_decay: Each step shrinks the weights by their learning rate times this.
        adamw_lr: The learning rate of biases, normalisation, embeddings and the head.
        adamw_betas: AdamW's betas.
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
        self._inner: list[torch.optim.Optimizer] = []

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self._inner = self._inner or [self._make_inner(group) for group in self.param_groups]
        for group, inner in zip(self.param_groups, self._inner, strict=True):
            inner.param_groups[0].update(
                {key: group[key] for key in ("lr", "weight_decay", "momentum") if key in group}
            )
            pairs = list(zip(group["params"], inner.param_groups[0]["params"], strict=True)) if group["muon"] else []
            for parameter, matrix in pairs:
                matrix.copy_(parameter.flatten(1))
                matrix.grad = None if parameter.grad is None else parameter.grad.flatten(1)
            inner.step()
            for parameter, matrix in pairs:
                parameter.copy_(matrix.view(parameter.shape))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._inner = []

    def _make_inner(self, group: dict[str, Any]) -> torch.optim.Optimizer:
        """torch's optimizer for one group, keeping its state in this one's.

        torch's Muon takes only matrices, so it works on flattened copies.
        """
        inner: torch.optim.Optimizer
        parameters: list[Tensor] = group["params"]
        if group["muon"]:
            inner = torch.optim.Muon([parameter.detach().flatten(1).clone() for parameter in parameters])
        else:
            inner = torch.optim.AdamW(parameters, **self._adamw_options)  # type: ignore[arg-type]
        for parameter, stand_in in zip(parameters, inner.param_groups[0]["params"], strict=True):
            state = inner.state[stand_in] = self.state[parameter]
            if "step" in state and self._adamw_options["fused"]:
                state["step"] = state["step"].to(parameter.device)
        return inner

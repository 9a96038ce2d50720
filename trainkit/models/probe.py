"""A linear head that trains on a frozen backbone's features, and the ordinary model that the two amount to."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations.errors import UsageError
from trainkit.foundations.heads import find_head

_PREFIX = "probed."


class StandardisingHead(nn.Linear):
    """With centred features of one scale, one learning rate suits any backbone."""

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, replaced: nn.Linear) -> None:
        super().__init__(replaced.in_features, replaced.out_features)
        self.load_state_dict(replaced.state_dict())
        self.register_buffer("feature_mean", torch.zeros(self.in_features))
        self.register_buffer("feature_scale", torch.ones(self.in_features))

    @torch.no_grad()
    def measure(self, features: Tensor) -> None:
        """From now on the features are standardised. The scores stay the same."""
        variance, mean = torch.var_mean(features, 0, correction=0)
        self.feature_mean.copy_(mean)
        # The mean variance keeps a feature that hardly varies in training from being blown up.
        self.feature_scale.copy_((variance + variance.mean()).sqrt().clamp_min(1e-8))
        self.bias.add_(self.weight @ self.feature_mean)
        self.weight.mul_(self.feature_scale)

    @torch.no_grad()
    def shrink(self, strength: float) -> None:
        """Smaller features need larger weights, which weight decay holds back more. The scores stay the same."""
        self.feature_scale.mul_(strength)
        self.weight.mul_(strength)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.feature_mean) / self.feature_scale

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(self.standardised(features))


class Probe(nn.Module):
    """Takes N×D features that were computed before, or else whatever the model takes."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        head = find_head(model)
        if not isinstance(head, nn.Linear) or head.bias is None or head is model:
            raise UsageError("probe=true needs a model that ends in a dense layer with a bias. Choose another model.")
        self._head_name = next(name for name, module in model.named_modules() if module is head)
        self.probed = model.requires_grad_(False)
        model.set_submodule(self._head_name, StandardisingHead(head))

    @property
    def head(self) -> Any:
        return self.probed.get_submodule(self._head_name)

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward(self, inputs: Any) -> Any:
        return self.head(inputs) if getattr(inputs, "ndim", None) == 2 else self.probed(inputs)


@torch.no_grad()
def zero_untrained_rows(model: nn.Module) -> None:
    """A probe's classes start from zero, but for those of a published head. `init_from` may then fill in others."""
    kept = [row for module in model.modules() for row in getattr(module, "published_rows", ())]
    for parameter in find_head(model).parameters():
        parameter[[row for row in range(len(parameter)) if row not in kept]] = 0


def merged(state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """A probe's state as that of the ordinary model, whose head does the standardising too. Others stay as they are."""
    heads = [name.removesuffix("feature_scale") for name in state if name.endswith(".feature_scale")]
    if len(heads) != 1 or not all(name.startswith(_PREFIX) for name in state):
        return state
    (head,), plain = heads, dict(state)
    weight = plain[f"{head}weight"].double() / plain.pop(f"{head}feature_scale")
    bias = plain[f"{head}bias"] - weight @ plain.pop(f"{head}feature_mean").double()
    plain |= {f"{head}weight": weight.float(), f"{head}bias": bias.float()}
    return {name.removeprefix(_PREFIX): tensor for name, tensor in plain.items()}

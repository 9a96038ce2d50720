"""Low-rank adapters, from peft, and a state dict that leaves their frozen base out."""

import logging
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from trainkit.foundations.errors import UsageError, in_brief, require_packages


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    dropout: float
    targets: Sequence[str] | None

    def added_to(
        self, network: Any, task_type: str | None, trained_whole: Collection[str], tokens: Sequence[int] = ()
    ) -> Any:
        """`trained_whole` names parameters that have no published value, such as those of a new head.

        `tokens` are those whose rows in the embedding and the head train too.
        """
        logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # peft imports it, and it advertises CPU kernels
        require_packages("model.lora", {"peft": "peft"})
        import peft

        names = [name for name, _ in network.named_modules()]
        for target in self.targets or ():
            if not any(f".{name}".endswith(f".{target}") for name in names):
                layers = {name.rpartition(".")[2] for name, one in network.named_modules() if _is_dense(one)}
                raise UsageError(
                    f"model.lora_targets: no layer is called {target}. Some are: {', '.join(sorted(layers))}."
                )
        self._refuse_tied_targets(network)
        # A head is named whole, as peft names the usual ones itself and cannot nest them.
        inner = f"{network.base_model_prefix}."
        whole = {name.rpartition(".")[0] if name.startswith(inner) else name.split(".")[0] for name in trained_whole}
        ends = network.get_input_embeddings(), network.get_output_embeddings()
        rows = {name: list(tokens) for name, module in network.named_modules() if tokens and module in ends}
        # Llama 4's router is a linear layer by its class, but returns several tensors.
        routers = [name for name, one in network.named_modules() if _is_linear_router(one) and not self.targets]
        config = peft.LoraConfig(
            task_type=task_type,
            r=self.rank,
            lora_alpha=self.alpha,  # type: ignore[arg-type]
            lora_dropout=self.dropout,
            target_modules=list(self.targets) if self.targets else "all-linear",
            exclude_modules=routers or None,
            trainable_token_indices=rows or None,
            modules_to_save=sorted(whole) or None,
        )
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "fan_in_fan_out")  # it corrects that for GPT-2 itself
                adapted = peft.get_peft_model(network, config)
        except (ValueError, TypeError) as error:
            raise UsageError(f"model.lora: {in_brief(error)} model.lora_targets names the layers to adapt.") from None
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        return adapted

    def _refuse_tied_targets(self, network: Any) -> None:
        """Merging their adapters would change the other layer too."""
        ends = network.get_input_embeddings(), network.get_output_embeddings()
        if not self.targets or ends[1] is None or ends[0].weight is not ends[1].weight:
            return
        for name, module in network.named_modules():
            if module in ends and any(f".{name}".endswith(f".{target}") for target in self.targets):
                raise UsageError(f"model.lora_targets: {name} shares its weight with another layer. Leave it out.")


class WithoutFrozen:
    """Keeps parameters out of a module's state dict, for as long as nothing has unfrozen them."""

    def __init__(self, module: nn.Module) -> None:
        self._left_out = self._frozen_in(module)
        module.register_state_dict_post_hook(_leave_out)
        module.register_load_state_dict_pre_hook(_note_stored)
        module.register_load_state_dict_post_hook(_excuse_missing)

    def names(self, module: nn.Module) -> set[str]:
        self._left_out &= self._frozen_in(module)
        return self._left_out

    def keep(self, names: Collection[str]) -> None:
        self._left_out -= set(names)

    @staticmethod
    def _frozen_in(module: nn.Module) -> set[str]:
        return {name for name, one in module.named_parameters(remove_duplicate=False) if not one.requires_grad}


def _leave_out(module: Any, state: dict[str, Any], prefix: str, _metadata: Any) -> None:
    for name in module.without_frozen.names(module):
        state.pop(prefix + name, None)


def _note_stored(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A weight that was loaded is no longer the base's, so it must be stored from now on."""
    module.without_frozen.keep([name.removeprefix(prefix) for name in state])


def _excuse_missing(module: Any, result: Any) -> None:
    left_out = module.without_frozen.names(module)
    result.missing_keys[:] = [name for name in result.missing_keys if name not in left_out]


def _is_linear_router(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) and type(module).__name__.endswith("Router")


def _is_dense(module: nn.Module) -> bool:
    return getattr(getattr(module, "weight", None), "ndim", 0) == 2

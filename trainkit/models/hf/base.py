"""What trainkit adds to any transformers model: a record of where it came from, and adapters."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from trainkit.foundations import env_vars, terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.hub import Repository, quietly
from trainkit.foundations.precision import DTYPES
from trainkit.models.hf import loading, nf4
from trainkit.models.hf.lora import Lora, WithoutFrozen


class Facts(NamedTuple):
    """What the data tells a head."""

    tokenizer: Any
    classes: Sequence[str] | None
    multi_label: bool
    has_images: bool

    def class_names(self) -> dict[str, Any]:
        """As a transformers config holds them."""
        names = dict(enumerate(self.classes or ()))
        return {"id2label": names, "label2id": {name: number for number, name in names.items()}}


class Pretrained(nn.Module):
    auto_class: str
    """The transformers class that loads it."""
    peft_task: str | None
    has_class_rows = True
    """Whether its head has a row for each class, and so is made for the data."""

    def __init__(self, loaded: loading.Loaded, base: Mapping[str, Any] | None) -> None:
        """`base` is what a run has stored, if this model will get that run's weights."""
        super().__init__()
        self.network = loaded.network
        self.base_model = dict(base or {"config": loading.as_stored(loaded.network.config)})
        """Weights files keep it, so that the model can be built again."""
        self.has_adapters = self.is_quantized = False
        self.frozen_dtype: torch.dtype = self.network.dtype
        self.attention: str | None = None
        """The kernel's name, where it is not transformers' default."""
        self._fresh = loaded.fresh
        self._repository = loaded.repository
        inner = [name for name in loaded.fresh if name.startswith(f"{self.network.base_model_prefix}.")]
        if unexpected := [name for name in inner if "pooler" not in name and name not in loaded.resized]:
            terminal.warn(f"The published weights lack {listing(unexpected, most=3)}, which start untrained.")

    @staticmethod
    def settings(facts: Facts) -> dict[str, Any] | None:
        """For a head of `model=hf`: what the data decides in the model's config. None if it does not suit the head."""
        return None

    @staticmethod
    def check_config(config: Any) -> None:
        """Refuse an architecture that cannot have this head."""

    def own_its_weights(self) -> None:
        """Published ones are mapped from their file, unaligned. They would round otherwise than after a resume."""
        for parameter in self.parameters():
            parameter.data = parameter.data.clone()

    def identify_base(self) -> None:
        """Record which weights the adapters are for, or refuse others than those recorded."""
        repository = self._repository
        found = loading.identity_of(repository)
        stored = {"name": env_vars.unfilled(repository.name), **found, "fresh": self._fresh, **self.base_model}
        if stored["sha256"] != found["sha256"]:
            revision = f" at revision {stored['revision']}" if stored["revision"] else ""
            raise UsageError(
                f"These adapters were trained on {stored['name']}{revision}, with the hash {stored['sha256'][:12]}. "
                f"{repository.name} has {found['sha256'][:12]}, so it is another model. "
                "Restore the first, or name a copy of it with --base."
            )
        self.base_model = stored

    def add_adapters(self, lora: Lora, quantize_on: torch.device | None = None) -> None:
        tokens = self.base_model.get("trained_tokens", ())
        self.network = lora.added_to(self.network, self.peft_task, self.base_model.get("fresh", ()), tokens)
        if quantize_on:
            nf4.quantize(self.network, quantize_on)
        self.base_model["lora"] = {"rank": lora.rank, "alpha": lora.alpha}
        self.without_frozen = WithoutFrozen(self)
        self.has_adapters = True
        self.is_quantized = quantize_on is not None

    def untrained_tokens(self, tokenizer: Any) -> list[int]:
        """Those whose embedding rows must train beside the adapters."""
        return []

    def generation_settings(self) -> dict[str, Any] | None:
        """Those that the base model was published with. None for a model that does not generate."""
        return None

    def prepare_to_predict(self, device: torch.device) -> None:
        """Make it faster at the price of training no further."""

    @property
    def published_dtype(self) -> torch.dtype:
        return DTYPES[self.base_model.get("precision", "fp32")]

    def widen(self) -> None:
        """Hold the same numbers in fp32."""
        nf4.dequantize(self.network)
        loading.cast_parameters(self.network, torch.float32)

    def merge(self, dtype: torch.dtype) -> None:
        """Become a plain transformers model with weights of that type. Quantised ones are unpacked first."""
        self.widen() if dtype == torch.float32 else nf4.dequantize(self.network)
        if self.has_adapters:
            self.network = self.network.merge_and_unload()
            self.has_adapters = False
        loading.cast_parameters(self.network, dtype)

    def save_pretrained(self, folder: Path, as_adapter: bool, dtype: torch.dtype) -> None:
        """For transformers, or with `as_adapter` for peft. Merging changes this model."""
        if not as_adapter:
            self.merge(dtype)
            loading.save(self.network, folder)
            return
        config = self.network.active_peft_config
        name = self.base_model["name"]
        config.base_model_name_or_path = os.path.relpath(name) if Path(name).is_absolute() else name
        config.revision = self.base_model["revision"]
        with quietly():
            # Otherwise peft asks the hub whether the vocabulary has grown.
            self.network.save_pretrained(folder, save_embedding_layers=False)
            self.network.config.save_pretrained(folder)  # it has the names of the classes
            (folder / "README.md").unlink(missing_ok=True)  # a blank model card, with the base's local path

    def save_preprocessing(self, folder: Path, info: Any) -> None:
        """What an exported folder needs besides the network and its tokenizer."""

    def output_of(self, network: Any, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """What `forward` gives, from a network that has been exported and loaded again."""
        return network(**batch).logits

    def reloaded(self, folder: Path, as_adapter: bool) -> Any:
        """What a user of the saved folder gets."""
        repository = self._repository
        saved = Repository(str(folder), trust_remote_code=repository.trust_remote_code, key="--output")
        if not as_adapter:
            return saved.load(self.auto_class, use_kernels=False)
        import peft

        network = loading.with_weights(repository, self.auto_class, saved.load("AutoConfig"), self.frozen_dtype).network
        adapted = peft.PeftModel.from_pretrained(network, folder, torch_device="cpu", is_trainable=True).eval()
        if self.is_quantized:
            nf4.quantize(adapted, torch.device("cpu"))
        return adapted

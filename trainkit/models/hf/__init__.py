"""`model=hf`: a Hugging Face model, with the head that the task declares."""

import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import torch
from torch import nn

from trainkit.foundations import env_vars, registry, terminal
from trainkit.foundations.arguments import BelowOne, Count, Must, Positive
from trainkit.foundations.catalog import HEADS
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.hub import Repository
from trainkit.foundations.precision import DTYPES, Placement
from trainkit.models.hf import loading
from trainkit.models.hf.attention import Attention, use_attention
from trainkit.models.hf.base import Facts, Pretrained
from trainkit.models.hf.images import published_input
from trainkit.models.hf.lora import Lora

DEFAULT_NAME = "sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_RANK = 16
_USUAL_HEADS = ("image-classification", "text-classification", "text-generation")
"""For a task that declares none, and for weights that do not name theirs."""

Targets = Annotated[Sequence[str], Must("a list of module names", bool)]


def hf_model(
    tokenization: Any = None,
    classes: Sequence[str] | None = None,
    num_classes: int | None = None,
    multi_label: bool = False,
    preprocessing: Any = None,
    base_model: Mapping[str, Any] | None = None,
    restoring: bool = False,
    meta_init: bool = False,
    task_head: str | Sequence[str] | None = None,
    placement: Placement | None = None,
    name: str = DEFAULT_NAME,
    revision: str | None = None,
    pretrained: bool = True,
    lora: Count | bool | None = None,
    lora_alpha: Positive | None = None,
    lora_dropout: BelowOne = 0.0,
    lora_targets: Targets | None = None,
    frozen_precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    quantize: Literal["nf4"] | None = None,
    attention: Attention = "auto",
    options: dict[str, Any] | None = None,
    trust_remote_code: bool = False,
) -> nn.Module:
    """A Hugging Face model, with the head that the task declares.

    Args:
        name: Its name on the hub, or its folder.
        revision: A branch, tag or commit on the hub.
        pretrained: Start from the published weights. Otherwise only the architecture is taken.
        lora: Freeze the model, and train low-rank adapters of this rank. Null trains all of it.
        lora_alpha: The adapters' output is scaled by this over the rank. By default, twice the rank.
        lora_dropout: The dropout probability on the adapters' input.
        lora_targets: Names of the layers that get adapters, such as [q_proj,v_proj]. By default, all dense layers.
        frozen_precision: The precision of the weights that LoRA freezes. By default they have 16 bits if both the
            published weights and trainer.precision do, and otherwise 32.
        quantize: `nf4` keeps the frozen linear layers in 4 bits, which is QLoRA. It needs the `qlora` extra. The
            weights pass through main memory in their published precision, and a mixture's experts are not quantised.
        attention: The attention kernel: sdpa, eager, flex_attention, flash_attention_2 or flash_attention_3. `auto`
            takes flash attention where it is installed and can run, and otherwise the default of transformers.
        options: Changes to the model's config, such as `hidden_dropout_prob`.
        trust_remote_code: Run the code that comes with the model. Commands that open the run then need `--trust`.
    """
    base = base_model if restoring else None
    has_names = classes and (num_classes is None or len(classes) == num_classes)
    names = classes if has_names else list(map(str, range(num_classes or 0)))
    facts = Facts(tokenization and tokenization.tokenizer, names, multi_label, bool(preprocessing))
    head, kind, settings = _head((base or {}).get("head") or task_head or _USUAL_HEADS, facts)
    rank = _DEFAULT_RANK if lora is True else lora
    adapters = Lora(rank, lora_alpha or 2 * rank, lora_dropout, lora_targets) if rank else None
    if adapters is None and (lora_alpha or lora_dropout or lora_targets or "16" in frozen_precision):
        raise UsageError("model.lora_alpha, lora_dropout, lora_targets and frozen_precision need model.lora=RANK.")
    if quantize and adapters is None:
        raise UsageError("model.quantize freezes the model, so it needs adapters. Set model.lora=16.")
    if quantize and placement and placement.is_sharded:
        raise UsageError("model.quantize cannot go with trainer.parallel=fsdp. Use ddp, or set model.quantize=null.")
    if adapters and not pretrained:
        raise UsageError("LoRA would freeze a random model. Set model.pretrained=true, or model.lora=null.")

    # A run goes on with the commit that it began with, wherever the branch has moved.
    commit = base.get("revision") if base and base.get("name") in (name, env_vars.unfilled(name)) else None
    repository = Repository(name, commit or revision, trust_remote_code)
    if base and not trust_remote_code:
        config = loading.stored_config(base["config"])
    else:
        config = loading.published_config(repository, options or {}, settings)
    kind.check_config(config)
    published = loading.precision_of(config) if pretrained else "fp32"
    held = frozen_precision if frozen_precision != "auto" else _frozen_precision(published, placement, base)
    dtype = DTYPES[held if adapters else "fp32"]
    # No checkpoint holds LoRA's base. But a model on the meta device gets all its values from rank 0.
    if not meta_init and (adapters or (pretrained and not restoring)):
        load = functools.partial(loading.with_weights, repository, kind.auto_class, dtype=dtype)
        has_new_head = kind.has_class_rows and not restoring
        loaded = loading.with_head_by_name(load, kind.auto_class, config) if has_new_head else load(config)
    else:
        loaded = loading.without_weights(repository, kind.auto_class, config, dtype)
    model: Pretrained = kind(loaded, facts.tokenizer, base)
    model.base_model["head"] = head
    model.attention = use_attention(model.network, attention, placement)
    if not base:
        model.base_model |= {"precision": published, "frozen_precision": held}
    if adapters:
        if not meta_init:
            model.identify_base()
        if not base and (tokens := model.untrained_tokens(facts.tokenizer)):
            model.base_model["trained_tokens"] = tokens
            if not meta_init:
                names = listing(facts.tokenizer.decode([one]) for one in tokens)
                terminal.say(f"The base model has not learned to end an answer, so the rows of {names} train too.")
        model.add_adapters(adapters, (placement.device if placement else torch.device("cpu")) if quantize else None)
    else:
        model.own_its_weights()
    return model.train()


def _frozen_precision(published: str, placement: Placement | None, base: Mapping[str, Any] | None) -> str:
    """A run keeps what it began with. Under autocast, a frozen fp32 weight would also have a 16-bit copy."""
    if base:
        return base.get("frozen_precision", "fp32")
    return placement.precision if placement and published != "fp32" else "fp32"


def _head(declared: str | Sequence[str], facts: Facts) -> tuple[str, Any, dict[str, Any]]:
    """The name, class and settings of the first that suits the data."""
    names = [declared] if isinstance(declared, str) else declared
    for name in names:
        if name not in HEADS:
            raise UsageError(f"The task needs the head {name}, and model=hf has {', '.join(HEADS)}. Choose another.")
        kind: Any = registry.resolve("model", HEADS[name], "The task's head")
        if (settings := kind.settings(facts)) is not None:
            return name, kind, settings
    raise UsageError(
        f"model=hf cannot do {' or '.join(names)} on this data. "
        "It needs text or labelled images, as from data=labelled_text or data=folder."
    )


def expected_text(
    name: str = DEFAULT_NAME, revision: str | None = None, trust_remote_code: bool = False, **others: Any
) -> dict[str, Any]:
    """Where the model's tokenizer is, and the most tokens that it takes."""
    repository = Repository(name, revision, trust_remote_code)
    config = loading.published_config(repository, others.get("options") or {}, {})
    return {"repository": repository, "longest": loading.context_length(config)}


def expected_input(
    name: str = DEFAULT_NAME, revision: str | None = None, trust_remote_code: bool = False, **_others: Any
) -> dict[str, Any]:
    """The preprocessing that an image model's published weights were trained with."""
    return published_input(Repository(name, revision, trust_remote_code))


hf_model.expected_input = expected_input  # type: ignore[attr-defined]
hf_model.expected_text = expected_text  # type: ignore[attr-defined]

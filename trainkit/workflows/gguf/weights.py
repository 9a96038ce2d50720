"""A decoder's sizes and tensors, as llama.cpp names them."""

from collections.abc import Iterator
from typing import Any

import gguf
import torch
from torch import Tensor

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
_ROPE_SETTINGS = {
    "default": set(),
    "linear": {"factor"},
    "yarn": {"factor", "original_max_position_embeddings"},
    "llama3": {"factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"},
}
_KINDS = gguf.GGMLQuantizationType


class Unsupported(UsageError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"--format gguf does not cover {what}. Export with --format hf, and give that folder to llama.cpp's "
            "convert_hf_to_gguf.py."
        )


def architecture_of(config: Any) -> str:
    """Refuses whatever llama.cpp would compute otherwise than transformers does."""
    if config.model_type not in _ARCHITECTURES:
        raise Unsupported(f"{config.model_type} models, only {', '.join(_ARCHITECTURES)}")
    if config.hidden_act != "silu":
        raise Unsupported(f"the activation {config.hidden_act}")
    rope = {name: value for name, value in config.rope_parameters.items() if value is not None}
    kind = rope["rope_type"]
    if kind not in _ROPE_SETTINGS or rope.keys() - {"rope_type", "type", "rope_theta", *_ROPE_SETTINGS[kind]}:
        raise Unsupported(f"the rotary embedding {rope}")
    if kind == "llama3" and _ARCHITECTURES[config.model_type] != gguf.MODEL_ARCH.LLAMA:
        raise Unsupported(f"Llama 3's rotary embedding in a {config.model_type} model")
    return gguf.MODEL_ARCH_NAMES[_ARCHITECTURES[config.model_type]]


def context_length(config: Any) -> int:
    """For these architectures llama.cpp has no sliding window, and so agrees only within one."""
    slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    window = getattr(config, "sliding_window", None) if slides and config.model_type != "llama" else None
    return min(filter(None, (config.max_position_embeddings, window)))


def add_sizes(writer: Any, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(context_length(config))
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    for add in writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count:
        add(_head_size(config))
    rope = config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def add_tensors(writer: Any, network: Any, quantize: str | None) -> None:
    """Afterwards the network holds the rounded numbers of the file, so that the two can be compared."""
    config = network.config
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{(quantize or 'f16').upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    if config.rope_parameters["rope_type"] == "llama3":  # as a divisor for each frequency
        size = _head_size(config)
        plain = config.rope_parameters["rope_theta"] ** -(torch.arange(0, size, 2) / size)
        writer.add_tensor("rope_freqs.weight", (plain / network.model.rotary_emb.inv_freq).float().numpy())
    for name, parameter, order in terminal.with_progress(_named(network), None, "Converting"):
        kind = _kind_for(name, parameter, quantize)
        stored = gguf.quantize(parameter[order].float().numpy(), kind)
        rounded = torch.from_numpy(gguf.dequantize(stored, kind))
        if not rounded.isfinite().all():
            raise Unsupported(f"numbers beyond the range of f16, as in {name}")
        parameter[order] = rounded.to(parameter.dtype)
        writer.add_tensor(name, stored, raw_dtype=kind)


def _named(network: Any) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each parameter, with the order of its rows in the file. A tied head is not among them."""
    config = network.config
    architecture = _ARCHITECTURES[config.model_type]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for own, parameter in network.named_parameters():
        if (name := names.get_name(own, try_suffixes=(".weight", ".bias"))) is None:
            raise Unsupported(f"the tensor {own}")
        order = torch.arange(len(parameter))
        if architecture == gguf.MODEL_ARCH.LLAMA and name.split(".")[-2] in ("attn_q", "attn_k"):
            # transformers rotates the two halves of a head against each other, and llama.cpp neighbouring rows.
            order = order.view(-1, 2, _head_size(config) // 2).transpose(1, 2).flatten()
        yield name, parameter.data, order


def _kind_for(name: str, tensor: Tensor, quantize: str | None) -> Any:
    if tensor.ndim == 1:
        return _KINDS.F32
    if not quantize or tensor.shape[1] % gguf.GGML_QUANT_SIZES[_KINDS.Q8_0][0]:
        return _KINDS.F16
    # Four bits in the layers at the two ends would cost much more quality than they save room.
    return getattr(_KINDS, quantize.upper()) if name.startswith("blk.") else _KINDS.Q8_0


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads

"""transformers' text models, as trainkit's tasks call them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations.errors import UsageError
from trainkit.foundations.hub import quietly
from trainkit.foundations.precision import computes_in
from trainkit.models.hf import loading
from trainkit.models.hf.attention import sample_bounds
from trainkit.models.hf.base import Facts, Pretrained
from trainkit.models.hf.token_losses import token_losses
from trainkit.models.hf.untrained_tokens import untrained_tokens


class TextModel(Pretrained):
    def __init__(self, loaded: loading.Loaded, tokenizer: Any, base: Mapping[str, Any] | None) -> None:
        super().__init__(loaded, base)
        rows = self.network.get_input_embeddings().num_embeddings
        # Some published tokenizers add a special token that their model lacks, and that no text has.
        backend = getattr(tokenizer, "backend", None)
        if (backend.get_vocab_size(with_added_tokens=False) if backend else tokenizer.vocab_size) > rows:
            raise UsageError(
                f"The tokenizer has {tokenizer.vocab_size:,} tokens, and the model knows {rows:,}. "
                "Leave data.tokenizer out, so that the model's own is used."
            )


class TextClassifier(TextModel):
    auto_class = "AutoModelForSequenceClassification"
    peft_task = "SEQ_CLS"

    def __init__(self, loaded: loading.Loaded, tokenizer: Any, base: Mapping[str, Any] | None) -> None:
        has_new_head = loaded.fresh and not base and not hasattr(loaded.network, "published_rows")
        super().__init__(_with_new_pooler(loaded) if has_new_head else loaded, tokenizer, base)

    @staticmethod
    def settings(facts: Facts) -> dict[str, Any] | None:
        if not (facts.tokenizer and facts.classes):
            return None
        return facts.class_names() | {
            "problem_type": "multi_label_classification" if facts.multi_label else "single_label_classification",
            "pad_token_id": facts.tokenizer.pad_id,  # by which a decoder finds a text's last token
        }

    @property
    def takes_type_ids(self) -> bool:
        """BERT tells the texts of a pair apart by them. Other models have only the separator."""
        return (getattr(self.network.config, "type_vocab_size", 0) or 0) > 1

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        types = {"token_type_ids": token_type_ids} if token_type_ids is not None and self.takes_type_ids else {}
        return self.network(input_ids=input_ids, attention_mask=attention_mask, **types).logits


def _with_new_pooler(loaded: loading.Loaded) -> loading.Loaded:
    """Under a new head, BERT's pooler starts as the identity. Published ones are untrained or for another task."""
    name = f"{loaded.network.base_model_prefix}.pooler.dense"
    dense = dict(loaded.network.named_modules()).get(name)
    if not isinstance(dense, nn.Linear):
        return loaded
    dense.weight = nn.Parameter(nn.init.eye_(torch.empty_like(dense.weight)))
    dense.bias = nn.Parameter(torch.zeros_like(dense.bias))
    return loaded._replace(fresh=sorted({*loaded.fresh, f"{name}.weight", f"{name}.bias"}))


class CausalLM(TextModel):
    auto_class = "AutoModelForCausalLM"
    peft_task = "CAUSAL_LM"
    has_class_rows = False

    def __init__(self, loaded: loading.Loaded, tokenizer: Any, base: Mapping[str, Any] | None) -> None:
        super().__init__(loaded, tokenizer, base)
        self.context_length = loading.context_length(self.network.config)
        config = self.network.config.get_text_config()
        # Llama 4 scales and chunks its attention by a token's place in the row.
        scaling_begins = getattr(config, "attn_temperature_tuning", None) and config.floor_scale - 1
        limits = self.context_length, scaling_begins, getattr(config, "attention_chunk_size", None)
        self.widest_row: int | None = min(filter(None, limits), default=None)
        self._vocab_size: int = self.network.get_output_embeddings().weight.shape[0]
        self._logit_scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._logit_cap: float | None = getattr(config, "final_logit_softcapping", None)
        bodies = (name for name, child in self.network.named_children() if hasattr(child, "base_model_prefix"))
        self._body = next(bodies, "")

        has_values = not self.network.get_input_embeddings().weight.is_meta
        for name, probe in ("takes_packed", self._keeps_packed_samples_apart), ("head_is_known", self._head_is_known):
            if name not in self.base_model:
                self.base_model[name] = probe() if has_values else True
        self.takes_packed: bool = self.base_model["takes_packed"]
        self.chunks_logits: bool = self.base_model["head_is_known"]
        if not base:
            self.base_model["generation"] = loading.generation_settings(self.network)

    @staticmethod
    def settings(facts: Facts) -> dict[str, Any] | None:
        return {} if facts.tokenizer else None

    @staticmethod
    def check_config(config: Any) -> None:
        if config.is_encoder_decoder:
            raise UsageError("model.name is an encoder-decoder, and this task needs a decoder-only model.")

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        scored: Tensor | None = None,
        targets: Tensor | None = None,
    ) -> Tensor:
        """N×T×V logits; or the losses of K `targets`, at the K places in `scored`, which count along the rows.

        Padding is on the right, so the mask is not needed. A packed sample begins where `position_ids` is 0.
        """
        given: dict[str, Any] = {"input_ids": input_ids, "use_cache": False}
        if position_ids is not None:
            given["position_ids"] = position_ids
            given |= sample_bounds(position_ids) if "flash" in (self.attention or "") else {}
        if targets is None:
            return self.network(**given).logits
        if not self.chunks_logits:
            return F.cross_entropy(
                self.network(**given).logits.flatten(0, 1)[scored].float(), targets, reduction="none"
            )
        return token_losses(self._logits_of, self._states(given).flatten(0, 1)[scored], targets, self._vocab_size)

    def untrained_tokens(self, tokenizer: Any) -> list[int]:
        return untrained_tokens(self.network, tokenizer)

    def generation_settings(self) -> dict[str, Any] | None:
        return self.base_model.get("generation") or loading.generation_settings(self.network)

    def prepare_to_predict(self, device: torch.device) -> None:
        if not self.is_quantized:  # merged, it might no longer fit
            dtypes = self.published_dtype, self.frozen_dtype
            self.merge(next((one for one in dtypes if one.itemsize == 2 and computes_in(device, one)), torch.float32))

    def generate(
        self, prompts: Sequence[Tensor], choose: Callable[[Tensor], Tensor], max_tokens: int, stop_ids: Sequence[int]
    ) -> Tensor:
        """N×T new tokens. `choose` maps N×V logits to scores whose highest is taken."""
        from transformers import GenerationConfig

        room = (self.context_length or 2**31) - max(map(len, prompts))
        if room < 1:
            raise UsageError(
                f"A prompt has {max(map(len, prompts)):,} tokens, and the model takes {self.context_length:,}."
            )
        ids = nn.utils.rnn.pad_sequence(list(prompts), batch_first=True, padding_side="left")
        mask = nn.utils.rnn.pad_sequence(list(map(torch.ones_like, prompts)), batch_first=True, padding_side="left")
        # Each of these would otherwise come from the model's published generation_config.json.
        settings = GenerationConfig(
            max_new_tokens=min(max_tokens, room),
            eos_token_id=list(stop_ids),
            pad_token_id=stop_ids[0] if stop_ids else 0,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            use_cache=True,
        )
        with quietly():
            result = self.network.generate(
                input_ids=ids,
                attention_mask=mask,
                generation_config=settings,
                logits_processor=[lambda _, logits: choose(logits)],
                synced_gpus=False,  # for a sharded model, transformers would wait for ranks that do not generate
            )
        return result[:, ids.shape[1] :]

    def _states(self, given: Mapping[str, Any]) -> Tensor:
        """What goes into the head."""
        network = self.network.get_base_model() if self.has_adapters else self.network
        return getattr(network, self._body)(**given)[0]

    def _logits_of(self, states: Tensor) -> Tensor:
        logits = self.network.get_output_embeddings()(states)
        logits = logits if self._logit_scale == 1 else logits * self._logit_scale
        return torch.tanh(logits / self._logit_cap) * self._logit_cap if self._logit_cap else logits

    @torch.no_grad()
    def _head_is_known(self) -> bool:
        """Whether `_states` and `_logits_of` are all that the model's own forward does."""
        self.eval()
        tokens = torch.arange(1, 5)[None]
        expected = self(tokens).float()
        try:
            found = self._logits_of(self._states({"input_ids": tokens, "use_cache": False})).float()
        except (AttributeError, TypeError, RuntimeError):
            return False
        tolerance = 2 * torch.finfo(self.frozen_dtype).eps * float(expected.abs().max())
        return found.shape == expected.shape and torch.allclose(found, expected, rtol=0, atol=tolerance)

    @torch.no_grad()
    def _keeps_packed_samples_apart(self) -> bool:
        """Most transformers do. Recurrent and convolutional layers carry one sample into the next."""
        self.eval()
        tokens = torch.arange(1, 9)[None]
        positions = torch.arange(4).repeat(2)[None]
        one_changed = torch.where(tokens == 3, 9, tokens)
        plain, changed = self(tokens), self(one_changed)
        if not torch.allclose(plain[:, :2], changed[:, :2], atol=1e-4):
            raise UsageError(
                "model.name is an encoder: it sees the tokens that it should predict. Name a causal model."
            )
        try:
            packed, packed_changed = (self(ids, position_ids=positions)[:, 4:] for ids in (tokens, one_changed))
        except (TypeError, ValueError):
            return False
        alone = self(tokens[:, 4:])
        tolerance = (1e-4 if alone.dtype == torch.float32 else 5e-2) * float(alone.abs().max())
        return torch.equal(packed, packed_changed) and torch.allclose(packed, alone, rtol=0, atol=tolerance)

"""transformers' text models, as trainkit's tasks call them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations.errors import UsageError
from trainkit.foundations.hub import quietly
from trainkit.models.hf import loading
from trainkit.models.hf.base import Facts, Pretrained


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
        if "takes_packed" not in self.base_model:
            self.base_model["takes_packed"] = self._keeps_packed_samples_apart()
        self.takes_packed: bool = self.base_model["takes_packed"]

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
    ) -> Tensor:
        """N×T×V logits; or K×V, for the K places in `scored`, which count along the rows.

        Padding is on the right, so the mask is not needed. A packed sample begins where `position_ids` is 0.
        """
        packing = {} if position_ids is None else {"position_ids": position_ids}
        with ExitStack() as stack:
            if scored is not None:
                # The model's own forward still runs, since some scale or cap the logits after the head.
                head = self.network.get_output_embeddings()
                stack.enter_context(
                    head.register_forward_pre_hook(lambda _, given: given[0].flatten(0, 1)[scored][None])
                )
            logits = self.network(input_ids=input_ids, use_cache=False, **packing).logits
        return logits if scored is None else logits[0]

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

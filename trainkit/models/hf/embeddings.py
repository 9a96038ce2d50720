from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.foundations.sentence_config import SentenceConfig
from trainkit.models.hf import loading
from trainkit.models.hf.base import Facts
from trainkit.models.hf.text import TextModel


class TextEmbedder(TextModel):
    """One vector for each text, pooled and normalised as the base model was published."""

    auto_class = "AutoModel"
    peft_task = "FEATURE_EXTRACTION"
    has_class_rows = False

    def __init__(self, loaded: loading.Loaded, tokenizer: Any, base: Mapping[str, Any] | None) -> None:
        super().__init__(loaded, tokenizer, base)
        if "pooling" not in self.base_model:
            published = SentenceConfig.of(loaded.repository)
            self.base_model |= {"pooling": published.pooling, "normalises": published.normalises}
        if getattr(self.network, "pooler", None) is not None:  # BERT's is never used
            self.network.pooler.requires_grad_(False)

    @staticmethod
    def settings(facts: Facts) -> dict[str, Any] | None:
        return {} if facts.tokenizer else None

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.output_of(self.network, {"input_ids": input_ids, "attention_mask": attention_mask})

    def output_of(self, network: Any, batch: Mapping[str, Tensor]) -> Tensor:
        states, is_real = network(**batch).last_hidden_state.float(), batch["attention_mask"][..., None]
        match self.base_model["pooling"]:
            case "cls":
                pooled = states[:, 0]
            case "max":
                pooled = states.masked_fill(is_real == 0, -torch.inf).amax(1)
            case "lasttoken":
                pooled = (states * (is_real - F.pad(is_real[:, 1:], (0, 0, 0, 1)))).sum(1)
            case _:
                pooled = (states * is_real).sum(1) / is_real.sum(1)
        return F.normalize(pooled, dim=1) if self.base_model["normalises"] else pooled

    def save_preprocessing(self, folder: Path, info: Any) -> None:
        pooling, normalises = self.base_model["pooling"], self.base_model["normalises"]
        config = SentenceConfig(pooling, normalises, info.text.max_length, info.text.prompts or {})
        config.save(folder, self.network.config.hidden_size)

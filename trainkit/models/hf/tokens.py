from typing import Any

from torch import Tensor

from trainkit.models.hf.base import Facts
from trainkit.models.hf.text import TextModel


class TokenClassifier(TextModel):
    auto_class = "AutoModelForTokenClassification"
    peft_task = "TOKEN_CLS"

    @staticmethod
    def settings(facts: Facts) -> dict[str, Any] | None:
        return facts.class_names() if facts.tokenizer and facts.classes else None

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """N×T×C scores."""
        return self.network(input_ids=input_ids, attention_mask=attention_mask).logits

from collections.abc import Mapping
from typing import Any, Literal

from trainkit.data.columns.base import Column, Names
from trainkit.data.columns.text import Text, joined
from trainkit.data.inputs.texts import Texts
from trainkit.data.text.tokenizers import Tokenization


class EmbeddedTexts(Texts):
    """Texts for an embedding model, each behind the prompt of its role.

    Args:
        text: The run's tokenizer and prompts.
        query_column: Of a table, as in training.
        document_column: Likewise.
        role: What the texts are.
    """

    adjustable = ("role",)

    def __init__(
        self,
        text: Tokenization,
        query_column: Names = None,
        document_column: Names = None,
        role: Literal["query", "document"] = "query",
    ) -> None:
        super().__init__(text, (role == "document" and document_column) or query_column)
        self._role = role

    def column_types(self) -> list[Column]:
        return [*super().column_types(), Text(self._role)]

    def encode(self, value: Any) -> Any:
        return super().encode([(self.text.prompts or {}).get(self._role, "") + joined(value).strip()])

    def metadata(self) -> Mapping[str, Any]:
        return {**super().metadata(), "prompts": self.text.prompts}

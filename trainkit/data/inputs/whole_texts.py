from typing import Any

from trainkit.data.columns.base import Column
from trainkit.data.columns.entities import WholeText
from trainkit.data.inputs.texts import Texts
from trainkit.data.readers.rows import BadRow
from trainkit.data.text.tagging import Words, words_in


class WholeTexts(Texts):
    """Texts that are never cut off. An item's value knows where each of its words stands."""

    def column_types(self) -> list[Column]:
        return [*map(WholeText, self._columns), WholeText()]

    def encode(self, value: Any) -> Words:
        (words,) = words_in(value, self.text.tokenizer)
        if not words.ids:
            raise BadRow("the text has no character that the tokenizer reads.")
        return words

"""A tokenizer as llama.cpp wants it: byte-level BPE with a named way of splitting words, or SentencePiece's scores."""

import json
import re
from collections.abc import Sequence
from typing import Any

import gguf

from trainkit.data.text.tokenizers import Subwords
from trainkit.workflows.gguf.weights import Unsupported

_PROBE = "IT'SO myCat 1234(a"
_SPLITTERS = {
    "IT|'|SO| myCat| 1234|(|a": "gpt-2",
    "IT|'|SO| myCat| |1|2|3|4|(|a": "smollm",
    "IT|'S|O| myCat| |123|4|(a": "llama-bpe",
    "IT|'S|O| myCat| |1|2|3|4|(a": "qwen2",
    "IT|'SO| my|Cat| |1|2|3|4|(a": "tekken",
}
"""llama.cpp's names, by what each makes of the probe."""
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_KINDS = gguf.TokenType


class Vocabulary:
    def __init__(self, tokenizer: Subwords, prompt: Sequence[int], stop_ids: Sequence[int]) -> None:
        """`prompt` is any that the chat template has written."""
        self._tokenizer, self._stop_ids = tokenizer, stop_ids
        self._model = json.loads(tokenizer.as_json())["model"]
        self._added = tokenizer.backend.get_added_tokens_decoder()
        self._opens_with_a_mark = prompt[0] in self._added
        if self._model["type"] != "BPE":
            raise Unsupported(f"a {self._model['type']} tokenizer")
        self._splitter = None if self._model.get("byte_fallback") else self._name_of_splitter()
        self.start_id = prompt[0] if tokenizer.opening == [prompt[0]] else None
        """Of the token that llama.cpp is told to put in front of every text."""

    def add_to(self, writer: Any, size: int) -> None:
        """`size` is the number of the model's rows, which may be more than there are tokens."""
        known = {number: token for token, number in self._tokenizer.backend.get_vocab().items()}
        tokens = [known.get(number, f"[PAD{number}]") for number in range(size)]
        merges = [one.split(" ") if isinstance(one, str) else one for one in self._model["merges"]]
        if self._splitter:
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre(self._splitter)
            writer.add_token_merges([" ".join(pair) for pair in merges])
        else:  # SentencePiece joins the pair whose result has the highest score
            ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
            writer.add_tokenizer_model("llama")
            writer.add_tokenizer_pre("default")
            writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
            writer.add_add_space_prefix(self._adds_a_space())
        writer.add_token_list(tokens)
        writer.add_token_types([self._kind_of(number, known.get(number)) for number in range(size)])
        self._add_special_ids(writer)

    def _add_special_ids(self, writer: Any) -> None:
        named = {role: self._tokenizer.backend.token_to_id(one) for role, one in self._tokenizer.special_tokens.items()}
        if (start := named.get("bos_token") if self.start_id is None else self.start_id) is not None:
            writer.add_bos_token_id(start)
        if named.get("unk_token") is not None:
            writer.add_unk_token_id(named["unk_token"])
        writer.add_pad_token_id(self._tokenizer.pad_id)
        writer.add_add_bos_token(self.start_id is not None)
        writer.add_add_eos_token(False)
        # It stops at these three, and writes the first wherever a template says `eos_token`.
        stop_ids = sorted(self._stop_ids, key=lambda number: number != self._tokenizer.end_id)
        for add, number in zip(
            (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id), stop_ids, strict=False
        ):
            add(number)

    def _kind_of(self, number: int, token: str | None) -> int:
        if token is None:
            return _KINDS.UNUSED
        if number in self._stop_ids:
            return _KINDS.CONTROL
        if token == self._model.get("unk_token"):
            return _KINDS.UNKNOWN
        if number in self._added:
            return _KINDS.CONTROL if self._added[number].special else _KINDS.USER_DEFINED
        return _KINDS.BYTE if not self._splitter and _BYTE.fullmatch(token) else _KINDS.NORMAL

    def _name_of_splitter(self) -> str:
        splitter = self._tokenizer.backend.pre_tokenizer
        pieces = "|".join(piece for piece, _ in splitter.pre_tokenize_str(_PROBE)) if splitter else ""
        if "Ġ" not in pieces or (name := _SPLITTERS.get(pieces.replace("Ġ", " "))) is None:
            raise Unsupported("this tokenizer's way of splitting words")
        return name

    def _adds_a_space(self) -> bool:
        """llama.cpp adds one after every special token too, or nowhere. So what happens within a chat decides."""
        mark = self._tokenizer.decode(self._stop_ids[:1]) * self._opens_with_a_mark
        return "▁" in "".join(self._tokenizer.backend.encode(f"{mark}a", add_special_tokens=False).tokens)

"""Tokenizers as plain values, so that a weights file holds its own and needs no hub."""

import base64
import dataclasses
import functools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainkit.foundations.errors import UsageError, require_packages
from trainkit.foundations.hub import Repository


class UnknownCharacter(UsageError):
    pass


class Whole(NamedTuple):
    ids: list[int]
    length: int
    """Before it was cut."""
    type_ids: list[int]


class Tokenizer(ABC):
    @property
    @abstractmethod
    def vocab_size(self) -> int: ...

    @property
    @abstractmethod
    def pad_id(self) -> int:
        """It may be a real token too: lengths tell padding apart, never this."""

    @property
    @abstractmethod
    def end_id(self) -> int | None:
        """Of the token that ends a document, if there is one."""

    @property
    def opening(self) -> list[int]:
        """The tokens with which every document begins, as Llama's and Gemma's do."""
        return []

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Without added tokens such as [CLS]."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    def has_the_tokens_of(self, other: "Tokenizer") -> bool:
        return self == other

    def encode_whole(self, texts: Sequence[Sequence[str]], max_length: int) -> list[Whole]:
        """Each is one text or a pair. They come as an encoder takes them: cut to fit, with its added tokens."""
        encoded = self.encode(["\n\n".join(filter(None, parts)) for parts in texts])
        return [Whole(ids[:max_length], len(ids), [0] * min(len(ids), max_length)) for ids in encoded]


@dataclass(frozen=True)
class Characters(Tokenizer):
    characters: str

    @property
    def vocab_size(self) -> int:
        return len(self.characters)

    @property
    def pad_id(self) -> int:
        return 0

    @property
    def end_id(self) -> None:
        return None

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        try:
            return [[self._ids[character] for character in text] for text in texts]
        except KeyError as error:
            raise UnknownCharacter(f"the character {error.args[0]!r} is not in the model's vocabulary.") from None

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.characters[number] for number in ids)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {character: number for number, character in enumerate(self.characters)}


@dataclass(frozen=True)
class Subwords(Tokenizer):
    """One of Hugging Face's."""

    definition: str = dataclasses.field(repr=False)
    """Its tokenizer.json, compressed and in Base64."""
    special_tokens: Mapping[str, str]
    """By role, such as `eos_token`."""
    longest: int
    """The most tokens that its model takes."""
    chat_template: str | None = None
    stop_ids: list[int] = dataclasses.field(default_factory=list)
    """Those at which its published model stops."""
    end_ids: list[int] = dataclasses.field(default_factory=list)
    """Those with which the chat template closes an answer or a tool call."""

    @staticmethod
    def of(repository: Repository) -> "Subwords":
        loaded = repository.load("AutoTokenizer")
        backend = getattr(loaded, "backend_tokenizer", None)
        # Where the files are missing, transformers makes a tokenizer of only the special tokens.
        if backend is None or len(loaded) <= len(loaded.all_special_tokens):
            raise UsageError(f"{repository.key}: {repository.name} has no tokenizer.json. Set data.tokenizer.")
        backend.no_padding()
        backend.no_truncation()
        definition = base64.b64encode(zlib.compress(backend.to_str().encode())).decode()
        special = {role: token for role, token in loaded.special_tokens_map.items() if isinstance(token, str)}
        template = loaded.get_chat_template() if loaded.chat_template else None
        published = repository.stop_ids() if loaded.eos_token else []
        stop_ids = [one for one in published if one in backend.get_added_tokens_decoder()]
        return Subwords(definition, special, int(min(loaded.model_max_length, 2**31)), template, stop_ids)

    @functools.cached_property
    def vocab_size(self) -> int:
        return max(self.backend.get_vocab().values()) + 1

    @property
    def pad_id(self) -> int:
        return self._id_of("pad_token", "eos_token") or 0

    @property
    def end_id(self) -> int | None:
        return self._id_of("eos_token", "sep_token")

    @functools.cached_property
    def opening(self) -> list[int]:
        encoding = self.backend.encode("a")
        return encoding.ids[: [*encoding.special_tokens_mask, 0].index(0)]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.backend.decode(list(ids), skip_special_tokens=False)

    def encode_whole(self, texts: Sequence[Sequence[str]], max_length: int) -> list[Whole]:
        encodings = iter(
            self.backend.encode_batch_fast([text for parts in texts for text in parts], add_special_tokens=False)
        )
        results = []
        for parts in texts:
            added = self.backend.num_special_tokens_to_add(is_pair=len(parts) == 2)
            if max_length < added + len(parts):
                raise UsageError(
                    f"data.max_length must be above {added + len(parts) - 1}, as the tokenizer adds tokens."
                )
            own = [next(encodings) for _ in parts]
            length, room = sum(map(len, own)) + added, max_length - added
            *shorter, longer = sorted(own, key=len)
            for encoding in shorter:  # of a pair, the longer text is cut first
                encoding.truncate(room // 2)
            longer.truncate(room - sum(map(len, shorter)))
            whole = self.backend.post_process(*own)
            results.append(Whole(whole.ids, length, whole.type_ids))
        return results

    def has_the_tokens_of(self, other: Tokenizer) -> bool:
        return isinstance(other, Subwords) and self.backend.get_vocab() == other.backend.get_vocab()

    def as_json(self) -> str:
        return zlib.decompress(base64.b64decode(self.definition)).decode()

    @functools.cached_property
    def backend(self) -> Any:
        """A `tokenizers.Tokenizer`."""
        require_packages("This tokenizer", {"tokenizers": "transformers"})
        import tokenizers

        return tokenizers.Tokenizer.from_str(self.as_json())

    @functools.cached_property
    def for_transformers(self) -> Any:
        """What renders chats, and is saved in an exported folder."""
        require_packages("This tokenizer", {"transformers": "transformers"})
        from transformers import PreTrainedTokenizerFast

        special = {role: token for role, token in self.special_tokens.items() if role.endswith("_token")}
        return PreTrainedTokenizerFast(
            tokenizer_object=self.backend,
            model_max_length=self.longest,
            chat_template=self.chat_template,
            model_input_names=["input_ids", "attention_mask"],
            **{"pad_token": special.get("eos_token"), **special},
        )

    def _id_of(self, *roles: str) -> int | None:
        tokens = [self.special_tokens[role] for role in roles if role in self.special_tokens]
        return self.backend.token_to_id(tokens[0]) if tokens else None


@dataclass(frozen=True)
class Tokenization:
    """What turns a run's text into its model's input."""

    tokenizer: Tokenizer
    max_length: int
    is_chat: bool = False
    context: int | None = None
    """The most tokens that a pretrained model takes, which may be more than training gave it."""
    prompts: dict[str, str] | None = None
    """For an embedding model: what goes in front of a `query` and of a `document`."""

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Tokenization":
        values = stored["tokenizer"]
        tokenizer = Characters(**values) if "characters" in values else Subwords(**values)
        return Tokenization(
            tokenizer, stored["max_length"], stored["is_chat"], stored.get("context"), stored.get("prompts")
        )

"""The files in which sentence-transformers keeps how a model's tokens become one vector."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError
from trainkit.foundations.hub import Repository

_FLAGS = {"cls": "cls_token", "mean": "mean_tokens", "max": "max_tokens", "lasttoken": "lasttoken"}
_E5 = re.compile(r"(^|[/_-])e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)
"""Its authors give the prompts only in their model card."""


@dataclass(frozen=True)
class SentenceConfig:
    """The defaults are for an encoder that has none of those files."""

    pooling: str = "mean"
    normalises: bool = True
    max_length: int | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)
    """For the roles `query` and `document`."""

    @staticmethod
    def of(repository: Repository) -> "SentenceConfig":
        published = (repository.json("config_sentence_transformers.json") or {}).get("prompts") or {}
        prompts = {"query": published.get("query"), "document": published.get("document") or published.get("passage")}
        if not any(prompts.values()) and _E5.search(repository.name):
            prompts = {"query": "query: ", "document": "passage: "}
        known = {role: prompt for role, prompt in prompts.items() if prompt}
        modules = {one["type"].rpartition(".")[2]: one["path"] for one in repository.json("modules.json") or ()}
        if "Pooling" not in modules:
            return SentenceConfig(prompts=known)
        options = repository.json(f"{modules['Pooling']}/config.json") or {}
        flagged = [name.removeprefix("pooling_mode_") for name in options if options[name] is True and "_mode_" in name]
        stated = options.get("pooling_mode") or flagged
        modes = [next((mode for mode, flag in _FLAGS.items() if flag == one), one) for one in flagged] or stated
        modes = [modes] if isinstance(modes, str) else list(modes)
        has_other_layers = modules.keys() - {"Transformer", "Pooling", "Normalize"}
        if has_other_layers or len(modes) != 1 or modes[0] not in _FLAGS or options.get("include_prompt") is False:
            raise UsageError(
                f"{repository.name} does more than take the mean, the maximum, the first or the last of its tokens, "
                "which is what trainkit can train. Choose another model."
            )
        max_length = (repository.json("sentence_bert_config.json") or {}).get("max_seq_length")
        return SentenceConfig(modes[0], "Normalize" in modules, max_length, known)

    def save(self, folder: Path, width: int) -> None:
        """In the layout that every release of sentence-transformers reads."""
        kinds = ["Transformer", "Pooling", *["Normalize"] * self.normalises]
        modules = [
            {
                "idx": n,
                "name": str(n),
                "path": f"{n}_{kind}" if n else "",
                "type": f"sentence_transformers.models.{kind}",
            }
            for n, kind in enumerate(kinds)
        ]
        flags = {f"pooling_mode_{flag}": mode == self.pooling for mode, flag in _FLAGS.items()}
        prompts = {"prompts": self.prompts, "default_prompt_name": "query" if "query" in self.prompts else None}
        contents = {
            "modules.json": modules,
            "1_Pooling/config.json": {"word_embedding_dimension": width, **flags},
            "sentence_bert_config.json": {"max_seq_length": self.max_length, "do_lower_case": False},
            "config_sentence_transformers.json": prompts | {"similarity_fn_name": "cosine"},
        }
        for name, content in contents.items():
            files.write_text(folder / name, files.to_json(content, indent=2))

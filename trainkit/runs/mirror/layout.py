"""What a file is to a run, by its name, and the order in which files may arrive."""

import re
from collections.abc import Iterable
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple

SUMMARY = "summary.json"
LAST = "checkpoints/last.pt"
_CHECKPOINT = re.compile(r"checkpoints/step-(\d+)\.pt")
_SHARD = re.compile(r"checkpoints/step-(\d+)\.shards/.*")


class Kind(IntEnum):
    """In the order of copying. After any file, the copy is a run that can continue."""

    CONFIG = auto()
    OTHER = auto()
    CODE_RECORD = auto()
    """Makes a copy of the user's code count."""
    SHARD = auto()
    KEPT_WEIGHTS = auto()
    """The versions that a resume goes back to. They arrive before the weights that replace them."""
    WEIGHTS = auto()
    CHECKPOINT = auto()
    LAST = auto()
    SUMMARY = auto()
    """It may say that the run has ended."""


def kind_of(name: str) -> Kind:
    patterns: dict[Kind, str | re.Pattern[str]] = {
        Kind.CONFIG: r"config\.yaml|sweep\.json",
        Kind.CODE_RECORD: r"code/\d+/sources\.json",
        Kind.SHARD: _SHARD,
        Kind.KEPT_WEIGHTS: r"checkpoints/superseded/.*",
        Kind.WEIGHTS: r"weights/.*",
        Kind.CHECKPOINT: _CHECKPOINT,
        Kind.LAST: re.escape(LAST),
        Kind.SUMMARY: re.escape(SUMMARY),
    }
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, name)), Kind.OTHER)


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (kind_of(name), name))


def checkpoints_among(names: Iterable[str]) -> dict[int, str]:
    """By step, oldest first."""
    return dict(sorted((int(match[1]), name) for name in names if (match := _CHECKPOINT.fullmatch(name))))


def newest_step(names: Iterable[str]) -> int:
    """-1 without a checkpoint."""
    return max(checkpoints_among(names), default=-1)


def checkpoint_of(shard: str) -> str:
    return f"{shard.partition('.shards/')[0]}.pt"


def digest_in(name: str) -> str | None:
    """A shard's name ends with the start of its SHA-256."""
    match = re.search(r"-([0-9a-f]{8})\.safetensors$", name) if kind_of(name) is Kind.SHARD else None
    return match[1] if match else None


def without_unfinished_code(names: Iterable[str]) -> list[str]:
    present = set(names)
    copies = {name: re.match(r"code/\d+/", name) for name in present}
    return [name for name, copy in copies.items() if not copy or f"{copy[0]}sources.json" in present]


class Needs(NamedTuple):
    """The other files of a checkpoint."""

    shards: list[str]
    kept_weights: dict[str, str]
    """Each version's name in `superseded/`, and the name that it has until it is superseded."""

    @staticmethod
    def of(checkpoint: Path) -> "Needs | None":
        """None for a damaged file. No tensor is loaded."""
        import torch

        try:
            content = torch.load(checkpoint, map_location="meta", weights_only=True)
            shards = [f"checkpoints/step-{content['step']:08}.shards/{name}" for name in content.get("shards", ())]
            versions = content["weights"].items()
        except Exception:  # a damaged file can fail in any layer
            return None
        return Needs(
            shards, {f"checkpoints/superseded/{name}-{step}.pt": f"weights/{name}.pt" for name, step in versions}
        )

"""The trainer's settings. `trainer.epochs` is `epochs` here, and `eval.every` is `eval_every`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from trainkit.foundations.arguments import Count, Positive, PositiveInt, check_value, signature_of
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.intervals import Clock, Every, EveryOrClock, Interval

SECTIONS = ("eval", "log", "checkpoint", "monitor")


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: Count = 0
    epochs: PositiveInt | None = None
    steps: PositiveInt | None = None
    overfit_batches: PositiveInt | None = None
    time_limit: Clock | None = None
    timeout: Clock | None = None
    device: str = "auto"
    parallel: Literal["ddp", "fsdp"] | None = None
    shard_across: PositiveInt | Literal["node"] | None = None
    gather_precision: Literal["fp32"] | None = None
    blocks: str | Sequence[str] | None = None
    activation_checkpointing: bool | Literal["auto"] | None = None
    threads: PositiveInt | None = None
    micro_batch_size: PositiveInt | Literal["auto"] | None = None
    micro_batch_tokens: PositiveInt | Literal["auto"] | None = None
    memory_gb: Positive | None = None
    precision: Literal["fp32", "bf16", "fp16", "auto", "bf16_or_fp32"] = "fp32"
    clip_norm: Positive | None = None
    compile: bool | str = False
    compile_mode: Literal["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "default"] | None = None
    channels_last: bool | Literal["auto"] = "auto"
    sync_bn: bool = False
    tf32: bool = True
    deterministic: bool = False
    on_nonfinite: Literal["stop", "skip"] = "stop"
    max_skipped: PositiveInt = 25

    eval_every: Every | None = "1epochs"
    eval_at_least: PositiveInt | None = None
    eval_batch_size: PositiveInt | None = None
    eval_autocast: bool = False
    eval_save: Sequence[str] = ()
    log_every: Every = "50steps"
    checkpoint_every: EveryOrClock | None = "1epochs"
    checkpoint_keep: PositiveInt | None = 2
    monitor_metric: str | None = None
    monitor_mode: Literal["min", "max"] | None = None

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Settings":
        known = signature_of(Settings).parameters
        for name in given.keys() - known.keys():
            raise UsageError(f"Trainer has no setting {name!r}. {suggest(name, known)}")
        return Settings(**given)

    def __post_init__(self) -> None:
        for name, parameter in signature_of(Settings).parameters.items():
            check_value(getattr(self, name), parameter.annotation, config_key(name))
        if (self.epochs is None) == (self.steps is None):
            raise UsageError("Set one of trainer.epochs and trainer.steps, and leave the other null.")
        if self.compile_mode and self.compile not in (True, "inductor"):
            raise UsageError("trainer.compile_mode is a mode of the default compiler. Set trainer.compile=true.")
        if self.sync_bn and self.micro_batch_size == "auto":
            raise UsageError("trainer.sync_bn cannot go with trainer.micro_batch_size=auto. Give a size.")
        if self.sync_bn and self.micro_batch_tokens:
            raise UsageError("trainer.sync_bn cannot go with trainer.micro_batch_tokens. Use micro_batch_size.")
        if self.parallel == "fsdp":
            self._refuse_what_fsdp_cannot_do()
        elif self.shard_across is not None:
            raise UsageError("trainer.shard_across is for trainer.parallel=fsdp. Set that, or set it to null.")
        elif self.blocks is not None and not self.activation_checkpointing:
            raise UsageError(
                "trainer.blocks is for trainer.parallel=fsdp or trainer.activation_checkpointing. "
                "Set one, or set it to null."
            )

    def eval_interval(self, steps_per_epoch: int, total_steps: int) -> str:
        """`eval.every`, or a shorter one if the run would otherwise have too few evaluations."""
        steps = Interval.parse(self.eval_every or "0steps").steps(steps_per_epoch) or total_steps
        if math.ceil(total_steps / steps) < (count := self.eval_at_least or 1):
            steps = min(math.ceil(total_steps / count), (total_steps - 1) // (count - 1)) or 1
        return f"{steps}steps"

    def _refuse_what_fsdp_cannot_do(self) -> None:
        refusals = {
            "micro_batch_size=auto, as a rank that runs out of memory leaves the others waiting. Give a size": (
                self.micro_batch_size == "auto"
            ),
            "channels_last=true, as it shards only contiguous parameters. Use auto": self.channels_last is True,
            "sync_bn, as their collectives can deadlock. Turn it off, or use GroupNorm": self.sync_bn,
            f"compile_mode={self.compile_mode}, as gathered parameters move. Use max-autotune-no-cudagraphs": (
                self.compile_mode in ("reduce-overhead", "max-autotune")
            ),
        }
        for refusal, applies in refusals.items():
            if applies:
                raise UsageError(f"trainer.parallel=fsdp cannot go with trainer.{refusal}.")


def config_key(name: str) -> str:
    section, _, rest = name.partition("_")
    return name if name == "seed" else f"{section}.{rest}" if section in SECTIONS else f"trainer.{name}"

"""The trainer's settings. `trainer.epochs` is `epochs` here, and `eval.every` is `eval_every`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from trainkit.foundations.arguments import Count, Positive, PositiveInt, check_value, signature_of
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.intervals import Clock, Every, EveryOrClock

SECTIONS = ("eval", "log", "checkpoint", "monitor")


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: Count = 0
    epochs: PositiveInt | None = None
    steps: PositiveInt | None = None
    time_limit: Clock | None = None
    timeout: Clock | None = None
    device: str = "auto"
    threads: PositiveInt | None = None
    micro_batch_size: PositiveInt | Literal["auto"] | None = None
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "fp32"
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


def config_key(name: str) -> str:
    section, _, rest = name.partition("_")
    return name if name == "seed" else f"{section}.{rest}" if section in SECTIONS else f"trainer.{name}"

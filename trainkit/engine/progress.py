import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trainkit.data.order import BatchPartition
from trainkit.engine.results import Outcome

_PHASES = ("data", "compute", "evaluation", "saving", "total")
_LENGTHS = ("total_steps", "steps_per_epoch")


@dataclass
class Progress:
    """Where the run is. It is the same on every rank, timings aside, and changes only through its methods."""

    total_steps: int
    steps_per_epoch: int
    step: int = 0
    """How many are done."""
    epoch: int = 1
    step_is_open: bool = False
    """The step's update is done, but not yet its evaluation and logging."""
    skipped_steps: int = 0
    faults_in_a_row: int = 0
    evaluations: int = 0
    evaluated_at: int = 0
    stop_reason: str | None = None
    finished: bool = False
    micro_batch_size: int | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    """The fields of the `MemoryPlan`, for text whose micro-batches or activation checkpointing follow one."""
    evaluates_in_shares: bool | None = None
    """Whether a rank's evaluation batch may be as small as its share of the global batch. None until that matters."""
    rates: list[float] = field(default_factory=list)
    """Of each group, in the latest step."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest value of everything logged."""
    unlogged: dict[str, float] = field(default_factory=dict)
    row: dict[str, Any] = field(default_factory=dict)
    """The last line of metrics.jsonl."""
    best: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By weights file."""
    untrained: dict[str, float] = field(default_factory=dict)
    """The scores before the first step, where the task asks for them."""
    untrained_texts: dict[str, Any] = field(default_factory=dict)
    """By split, what the model generated then."""
    conclusion: dict[str, Any] = field(default_factory=dict)
    """The `result`, `intervals` and `baselines` of a run that has ended."""
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_PHASES, 0.0))

    @property
    def is_between_epochs(self) -> bool:
        return self.step % self.steps_per_epoch == 0

    @property
    def is_ending(self) -> bool:
        return self.step >= self.total_steps or self.stop_reason is not None

    @property
    def total_epochs(self) -> int:
        return math.ceil(self.total_steps / self.steps_per_epoch)

    @property
    def step_has_a_row(self) -> bool:
        return self.row.get("step") == self.step

    def divide_batches(self, micro_batch_size: int | None) -> None:
        self.micro_batch_size = micro_batch_size

    def plan_memory(self, plan: Mapping[str, Any]) -> None:
        self.memory = dict(plan)

    def partition(self, rank: int = 0, ranks: int = 1) -> BatchPartition:
        return BatchPartition(rank, ranks, self.micro_batch_size, self.memory.get("micro_batch_tokens"))

    def divide_evaluation(self, in_shares: bool) -> None:
        self.evaluates_in_shares = in_shares

    def begin_epoch(self) -> None:
        self.epoch = self.step // self.steps_per_epoch + 1

    def count_step(self, outcome: Outcome, rates: list[float]) -> None:
        self.step += 1
        self.step_is_open = True
        self.rates = rates
        self.skipped_steps += outcome in (Outcome.OVERFLOWED, Outcome.DROPPED)
        self.faults_in_a_row = self.faults_in_a_row + 1 if outcome is Outcome.DROPPED else 0

    def close_step(self) -> None:
        self.step_is_open = False

    def count_evaluation(self, training_values: Mapping[str, float]) -> None:
        """The monitor may follow one of `training_values`, so they cannot wait for the next row."""
        self.metrics |= training_values
        self.evaluations += 1
        self.evaluated_at = self.step

    def count_seconds(self, phase: str, seconds: float) -> None:
        self.seconds[phase] += seconds

    def log(self, values: Mapping[str, float]) -> None:
        """They go into the next row."""
        self.unlogged |= values
        self.metrics |= values

    def extend_row(self, routine: Mapping[str, float]) -> dict[str, float]:
        """Put `routine` and the unlogged values into this step's row. Returns those that are new to it."""
        if not self.step_has_a_row:
            self.row = {"step": self.step, "epoch": self.epoch}
        added = {name: value for name, value in {**routine, **self.unlogged}.items() if name not in self.row}
        self.unlogged = {}
        self.row |= added
        self.metrics |= added
        return added

    def set_best(self, name: str, record: dict[str, Any]) -> None:
        self.best[name] = record

    def forget_best(self, name: str) -> None:
        del self.best[name]

    def set_untrained(self, scores: dict[str, float], texts: dict[str, Any]) -> None:
        self.untrained, self.untrained_texts = scores, texts

    def conclude(self, conclusion: dict[str, Any]) -> None:
        self.conclusion = conclusion

    def stop_early(self, reason: str) -> None:
        self.stop_reason = reason

    def finish(self) -> None:
        self.finished = True

    def reopen(self) -> None:
        """For a run that had ended, and now has more to do."""
        self.finished = False
        self.stop_reason = None
        self.conclusion = {}

    def go_to(self, weights: Mapping[str, Any]) -> None:
        """Stand where the run stood when it saved these weights."""
        for name in "step", "epoch", *_LENGTHS:
            setattr(self, name, weights[name])

    def summary(self) -> dict[str, Any]:
        """Its share of summary.json."""
        return {
            "reason": self.stop_reason,
            "step": self.step,
            "total_steps": self.total_steps,
            "epoch": self.epoch,
            "skipped_steps": self.skipped_steps,
            "metrics": self.metrics,
            "best": None,
            **self.best,
            **self.conclusion,
            "seconds": self.seconds,
            **({"memory": self.memory} if self.memory else {}),
        }

    def state_dict(self) -> dict[str, Any]:
        """Without the lengths, which follow the config."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in _LENGTHS}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self.state_dict():
            setattr(self, name, state[name])

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """Where the run is. It is the same on every rank, timings aside, and is stored in each checkpoint."""

    step: int = 0
    step_is_open: bool = False
    """The step's update is done, but not yet its evaluation and logging."""
    skipped_steps: int = 0
    faults_in_a_row: int = 0
    evaluations: int = 0
    evaluated_at: int = 0
    stop_reason: str | None = None
    finished: bool = False
    micro_batch_size: int | None = None
    rates: list[float] = field(default_factory=list)
    """Of each group, in the latest step."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest value of everything logged."""
    unlogged: dict[str, float] = field(default_factory=dict)
    row: dict[str, Any] = field(default_factory=dict)
    """The last line of metrics.jsonl."""
    best: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By weights file."""
    seconds: dict[str, float] = field(
        default_factory=lambda: {"data": 0.0, "compute": 0.0, "evaluation": 0.0, "saving": 0.0, "total": 0.0}
    )

import math
from typing import Any

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations.arguments import NonNegative, PositiveInt


class EarlyStop(Hook):
    """Early stopping: ends the run when the monitored metric stops improving.

    Args:
        patience: Stop after this many evaluations in a row without an improvement.
        min_delta: An improvement must be larger than this.
    """

    def __init__(self, patience: PositiveInt = 5, min_delta: NonNegative = 0.0) -> None:
        self._patience, self._min_delta = patience, min_delta
        self._state: dict[str, Any] = {}

    def before_train(self, trainer: Trainer) -> None:
        monitor = [trainer.monitor.metric, trainer.monitor.mode]
        if self._state.get("monitor") != monitor:
            self._state = {"monitor": monitor, "best": -math.inf, "waited": 0}

    def after_eval(self, trainer: Trainer) -> None:
        score = trainer.monitor.score(trainer.metrics)
        if score > self._state["best"] + self._min_delta:
            self._state |= {"best": score, "waited": 0}
            return
        self._state["waited"] += 1
        if self._state["waited"] >= self._patience:
            trainer.stop(f"{trainer.monitor.metric} has not improved in {self._state['waited']} evaluations")

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state

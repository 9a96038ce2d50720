"""Asks Optuna for a search's next point. The sweep's folder holds the history, so each question has a new study."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from trainkit.config.multirun import Span
from trainkit.foundations import registry
from trainkit.foundations.arguments import check_options, signature_of
from trainkit.foundations.errors import UsageError, in_brief
from trainkit.foundations.seeds import derive

Point = dict[str, Any]
_ASKS_OF_THE_SAMPLER = 5
_ASKS = 500
"""In a small space the sampler repeats its best point. Random draws then find one that is left."""


@dataclass(frozen=True)
class Tried:
    point: Point
    value: float | None
    is_running: bool = False


class Study:
    def __init__(self, space: Mapping[str, Span | Sequence[str]], settings: Mapping[str, Any], direction: Any) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = {key: _distribution(key, values) for key, values in space.items()}
        self._direction = direction
        self._options = dict(settings["sampler"])
        self._sampler = registry.resolve("", self._options.pop("_target_"), "hydra.sweeper.sampler._target_")
        check_options(signature_of(self._sampler), self._options, "hydra.sweeper.sampler")
        self._shared = None
        if settings.get("storage"):
            try:
                self._shared = optuna.create_study(
                    storage=settings["storage"],
                    study_name=settings.get("study_name") or "trainkit",
                    direction=direction,
                    load_if_exists=True,
                )
            except Exception as error:  # of whichever database driver it names
                raise UsageError(f"hydra.sweeper.storage: {in_brief(error)}") from None

    def ask(self, history: Sequence[Tried]) -> Point | None:
        """A point that has not been tried, as a function of the seed and the history. None if none is left."""
        known = [self._as_trial(one) for one in history if self.holds(one.point)]
        taken = [one.point for one in history]
        for trial in self._shared.get_trials(states=[TrialState.COMPLETE]) if self._shared else ():
            if trial.params not in taken:
                known.append(trial)
                taken.append(trial.params)
        study = optuna.create_study(direction=self._direction)
        study.add_trials(known)
        for attempt in range(_ASKS):
            seed = derive(self._options.get("seed") or 0, len(history), attempt) % 2**32
            is_first_choice = attempt < _ASKS_OF_THE_SAMPLER
            study.sampler = (
                self._sampler(**self._options | {"seed": seed})
                if is_first_choice
                else optuna.samplers.RandomSampler(seed)
            )
            asked = study.ask(self._space)
            if asked.params not in taken:
                return asked.params
            study.tell(asked, state=TrialState.FAIL)
        return None

    def share(self, history: Sequence[Tried]) -> None:
        """Give the user's database the finished trials that it lacks."""
        if self._shared:
            stored = [trial.params for trial in self._shared.trials]
            new = (one for one in history if one.point not in stored and self.holds(one.point))
            self._shared.add_trials(trial for trial in map(self._as_trial, new) if trial.state == TrialState.COMPLETE)

    def holds(self, point: Point) -> bool:
        """The command may have changed the space since."""
        try:
            self._as_trial(Tried(point, None))
        except ValueError:
            return False
        return True

    def _as_trial(self, tried: Tried) -> optuna.trial.FrozenTrial:
        is_scored = not tried.is_running and tried.value is not None and math.isfinite(tried.value)
        state = TrialState.COMPLETE if is_scored else TrialState.RUNNING if tried.is_running else TrialState.FAIL
        value = tried.value if is_scored else None
        return optuna.trial.create_trial(state=state, value=value, params=tried.point, distributions=self._space)


def _distribution(key: str, values: Span | Sequence[str]) -> BaseDistribution:
    try:
        if not isinstance(values, Span):
            return CategoricalDistribution(values)
        if isinstance(values.low, int) and isinstance(values.high, int):
            return IntDistribution(values.low, values.high, values.is_log, int(values.step or 1))
        return FloatDistribution(values.low, values.high, values.is_log)
    except ValueError as error:
        raise UsageError(f"{key} cannot be searched over these values: {error}") from None

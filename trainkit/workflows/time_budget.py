"""`trainer.time_budget`: times a few steps of a trainer that is then thrown away, and fixes the run's length."""

import bisect
import math
import statistics
import time
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from trainkit.data.order import BatchPartition
from trainkit.data.split import Split
from trainkit.engine.trainer import Trainer
from trainkit.foundations import terminal
from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.errors import UsageError
from trainkit.foundations.intervals import Interval
from trainkit.workflows.continuation import schedules_in

_FEWEST_STEPS = 10
_MOST_STEPS = 10**9
_SHARE_FOR_TIMING = 0.04
_LONGEST_TIMING_SECONDS = 30
_SHARE_PLANNED = 0.95
_MARGIN = 1.15  # a longer budget is timed for longer, and no two timings are equal
_SECONDS_FOR_THE_REPORT = 1.5
_BYTES_SAVED_A_SECOND = 4e8


@dataclass
class Pace:
    """In seconds."""

    settings: Any
    steps_per_epoch: int
    usual_steps: int
    """Those that the config would take without a budget."""
    step: float = 0.0
    evaluation: float = 0.0
    checkpoint: float = 0.0
    once: float = _SECONDS_FOR_THE_REPORT
    """The sanity check, the baseline, the final scores and the report."""

    def of_a_run(self, steps: int) -> float:
        evaluations = math.ceil(steps / Interval.parse(self.settings.eval_interval(self.steps_per_epoch, steps)).amount)
        between_saves = Interval.parse(self.settings.checkpoint_every or "0steps")
        is_by_steps = between_saves.unit != "second" and between_saves.amount
        saves = 1 + (steps // between_saves.steps(self.steps_per_epoch) if is_by_steps else 0)
        return self.once + steps * self.step + evaluations * self.evaluation + saves * self.checkpoint


def measured(trainer: Trainer, budget: str) -> Pace:
    """Of the slowest rank. It leaves the trainer unfit for a run. Collective."""
    pace = Pace(trainer.settings, trainer.steps_per_epoch, trainer.total_steps)
    start = time.perf_counter()
    with trainer.session.dry_run():
        pace.once += (time.perf_counter() - start) / 2  # the first time also pays for imports and cold caches
        pace.once += sum(_seconds_to_precompute(trainer, name) for name in trainer.loaders)
        pace.step = _seconds_a_step(trainer, min(_SHARE_FOR_TIMING * _seconds(budget), _LONGEST_TIMING_SECONDS))
        val, test = (_seconds_to_score(trainer, name) for name in ("val", "test"))
        texts = _seconds_for_texts(trainer)
    parameters = [*trainer.model.parameters(), *trainer.task.parameters()]
    saving = sum(parameter.nbytes for parameter in parameters if parameter.requires_grad) / _BYTES_SAVED_A_SECOND
    models = len(trainer.learner.evaluated_models("val"))
    pace.evaluation, pace.checkpoint = (val + texts + saving) * models, saving
    # The best weights are validated again, unless they are the last.
    pace.once += (test + saving) * models + val / 2 + (val + test + texts) * trainer.task.scores_before_training
    return max(trainer.group.gather(pace), key=lambda one: one.of_a_run(one.usual_steps))


def fix_length(config: dict[str, Any], pace: Pace, spent: float) -> list[str]:
    """Put the number of steps in the budget's place, and fit the schedules to it. Returns that as overrides."""
    budget = config["trainer"]["time_budget"]
    left = _SHARE_PLANNED * _seconds(budget) - spent
    fewest = min(_FEWEST_STEPS, pace.usual_steps)
    steps = bisect.bisect_right(range(1, _MOST_STEPS), left, key=pace.of_a_run)
    if steps < fewest:
        needed = math.ceil((spent + pace.of_a_run(fewest)) / _SHARE_PLANNED)
        raise UsageError(
            f"trainer.time_budget={budget} is too short: with the start and the evaluations, {fewest} steps need "
            f"{terminal.duration(needed)}. Raise it to {math.ceil(_MARGIN * needed)}s or more."
        )
    config["run"]["fitted_to"] = budget
    config["trainer"] |= {"time_budget": None, "epochs": None, "steps": steps}
    chosen = [f"trainer.steps={steps}"]
    for key, schedule in schedules_in(config).items():
        key = key if key == "schedule" else f"++{key}"
        if schedule.get("warmup") and steps < pace.usual_steps:
            warmup = Interval.parse(schedule["warmup"]).steps(pace.steps_per_epoch)
            schedule["warmup"] = f"{math.ceil(min(warmup / pace.usual_steps, 1) * steps)}steps"
            chosen.append(f"{key}.warmup={schedule['warmup']}")
        if _counts_epochs(config["schedule"] | schedule) and not schedule.get("planned_steps"):
            schedule["planned_steps"] = pace.usual_steps
            chosen.append(f"{key}.planned_steps={pace.usual_steps}")
    return chosen


def _counts_epochs(schedule: dict[str, Any]) -> bool:
    """The other built-in curves go by the share of the run that is done. Of someone else's, nothing is known."""
    name = schedule["_target_"]
    return bool(schedule.get("per_epoch")) or name in ("step", "exp") or name not in BUILT_IN["schedule"]


def _seconds(budget: str) -> float:
    return Interval.parse(budget).amount


def _seconds_a_step(trainer: Trainer, allowed: float) -> float:
    """The first step is left out, as it also allocates, tunes and compiles."""
    loader, progress = trainer.loaders["train"], trainer.progress
    partition = BatchPartition(trainer.rank, trainer.world_size, progress.micro_batch_size)
    moments: list[float] = []
    trainer.learner.follow_schedules()
    with trainer.learner.training():
        for parts in loader.steps(range(_MOST_STEPS), partition):
            result = trainer.learner.step(parts, loader.batch_size(progress.step))
            result.loss()  # waits for the device
            progress.count_step(result.outcome, trainer.learner.rates())
            moments.append(time.perf_counter())
            if trainer.group.all_reduce_max([len(moments) > 3 and moments[-1] - moments[0] > allowed])[0]:
                break
    return statistics.fmean(later - earlier for earlier, later in pairwise(moments))


def _seconds_to_score(trainer: Trainer, name: str) -> float:
    """From one batch and from two, since merging and drawing the results takes the same time for any number."""
    if name not in trainer.loaders:
        return 0.0
    loader, split, size = trainer.loaders[name], trainer.data.splits()[name], trainer.evaluator.batch_size
    if not isinstance(split, Split):
        raise UsageError(
            f"trainer.time_budget cannot tell how long the {name} stream takes. Set trainer.steps instead."
        )
    seconds = []
    for count in 1, 2:
        start = time.perf_counter()
        parts = islice(loader.batches_alone(size), count)
        trainer.evaluator.try_batches(loader, parts, {name: trainer.model})
        seconds.append(time.perf_counter() - start)
        if len(split) <= count * size:
            return seconds[-1]
    each = min(max(seconds[1] - seconds[0], seconds[1] / 4), seconds[1] / 2)
    return seconds[1] + each * max(len(split) / size / trainer.world_size - 2, 0)


def _seconds_to_precompute(trainer: Trainer, name: str) -> float:
    if not trainer.session.precomputed.is_wanted:
        return 0.0
    start, part = time.perf_counter(), trainer.loaders[name].first_batch(trainer.evaluator.batch_size)
    trainer.session.precomputed.fill(name, [part])
    samples = len(trainer.session.precomputed.splits[name]) / trainer.world_size
    return (time.perf_counter() - start) * samples / len(part.indices)


def _seconds_for_texts(trainer: Trainer) -> float:
    start = time.perf_counter()
    if "val" in trainer.loaders:
        trainer.evaluator.generated_texts(trainer.loaders["val"], trainer.model)
    return time.perf_counter() - start

"""Hydra's sweep syntax and plugins."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from trainkit.config import own_keys
from trainkit.config.application import Application, to_job
from trainkit.config.job import Job
from trainkit.config.overrides import literal, quoted
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, require_packages

MOST_TRIALS = 10_000
_TRIALS_WORTH_A_NOTICE = 50
_PLUGINS = {
    "optuna": ("optuna", "optuna"),
    "submitit": ("hydra_plugins.hydra_submitit_launcher", "hydra-submitit-launcher"),
}


class Span(NamedTuple):
    """The numbers that a search may choose. Both ends are among them, and whole ends make them whole."""

    low: float
    high: float
    step: int | None
    is_log: bool


class Multirun:
    def __init__(self, app: Application, overrides: Sequence[str]) -> None:
        self.app, self.overrides = app, list(overrides)
        for override in overrides:
            for name, (module, packages) in _PLUGINS.items():
                if override.startswith(("search=optuna", "hydra/sweeper=", "hydra/launcher=")) and name in override:
                    require_packages(override, {module: packages})
            if override.startswith("hydra.sweep."):
                raise UsageError("With -m, run.dir names the sweep's folder. Use it instead of hydra.sweep.dir.")
            if override.lstrip("+").startswith("hydra.sweeper.n_jobs="):
                raise UsageError("To run several trials at once, use sweep.jobs instead of hydra.sweeper.n_jobs.")
        self._config = app.compose(overrides, RunMode.MULTIRUN)
        hydra = self._config.hydra
        self.is_grid = hydra.sweeper._target_.endswith(".BasicSweeper")
        self.is_search = hydra.sweeper._target_ == "optuna"
        self.runs_here = hydra.launcher._target_.endswith(".BasicLauncher")
        if "submitit" in hydra.launcher._target_ and (hydra.launcher.nodes, hydra.launcher.tasks_per_node) != (1, 1):
            raise UsageError(
                "Each trial is a job of one task. Leave hydra.launcher.nodes and tasks_per_node at 1, "
                "and use trainer.processes=N. For several nodes, run the sweep under srun, without a launcher."
            )

    def grid(self) -> list[Job]:
        """One job for each point. For another sweeper, one job from the settings that it leaves alone."""
        parsed = self._parsed()
        with self.app.explaining():
            if not self.is_grid:
                return [self._search_job()]
            _check_grid_size(parsed)
            points = BasicSweeper.split_arguments(parsed, None)[0]
        jobs = [self.app.unchecked_job(point) for point in points]
        self.app.refuse_unused_keys(jobs)
        return jobs

    def space(self) -> dict[str, Span | list[str]]:
        """What a search may choose for each key, which keeps its `+`."""
        return {override.get_key_element(): _values_of(override) for override in self._searched()}

    def sweeper_settings(self) -> Any:
        with self.app.explaining():
            return OmegaConf.to_container(self._config.hydra.sweeper, resolve=True)

    def job_at(self, point: Mapping[str, Any]) -> Job:
        return self.app.unchecked_job([*self._fixed(), *(f"{key}={value}" for key, value in point.items())])

    def _parsed(self) -> list[Override]:
        params = [f"{key}={value}" for key, value in (self._config.hydra.sweeper.get("params") or {}).items()]
        with self.app.explaining():
            return OverridesParser.create(self.app.hydra.config_loader).parse_overrides(params + self.overrides)

    def _searched(self) -> list[Override]:
        by_key = {override.key_or_group: override for override in self._parsed()}
        return [override for override in by_key.values() if override.is_sweep_override()]

    def _fixed(self) -> list[str]:
        return [override.input_line or "" for override in self._parsed() if not override.is_sweep_override()]

    def _search_job(self) -> Job:
        fixed, searched = self._fixed(), self._searched()
        # Other keys refer to the user's own, so those need some value.
        stand_ins = [_examples(override)[0] for override in searched if self._is_own_key(override.key_or_group)]
        job = self.app.unchecked_job(fixed + stand_ins)
        if job.unread_keys:  # one of the choices may read them
            others = [override for override in searched if not self._is_own_key(override.key_or_group)]
            variants = [[*fixed, *stand_ins, example] for override in others for example in _examples(override)]
            self.app.refuse_unused_keys([job, *map(self.app.unchecked_job, variants)])
        return replace(job, overrides=fixed)

    def _is_own_key(self, key: str) -> bool:
        return own_keys.is_own(key) and not self.app.is_group(key)

    def run_with_plugins(
        self, folder: Path, trial: Callable[[Job], float], mode: str, jobs: Sequence[Job] | None
    ) -> None:
        """`mode` is the monitor's, which a sweeper with a `direction` follows. `jobs` go straight to the launcher."""
        extra = [
            f"hydra.sweep.dir={quoted(literal(str(folder)))}",
            "hydra.output_subdir=null",
            "hydra/job_logging=none",
            "hydra/hydra_logging=none",
        ]
        if "direction" in self._config.hydra.sweeper and not any(
            "hydra.sweeper.direction" in o for o in self.overrides
        ):
            extra.append(f"hydra.sweeper.direction={mode}imize")
        with self.app.explaining():
            if jobs is None:
                self.app.hydra.multirun(self.app.config_name, _TaskFunction(trial), self.overrides + extra, False)
                return
            config = self.app.hydra.compose_config(self.app.config_name, self.overrides + extra, RunMode.MULTIRUN)
            context = HydraContext(self.app.hydra.config_loader, Callbacks(config))
            launcher = Plugins.instance().instantiate_launcher(context, _TaskFunction(trial), config)
        for result in launcher.launch([job.overrides for job in jobs], initial_job_idx=0):
            _ = result.return_value  # raises what the trial has


def _values_of(override: Override) -> Span | list[str]:
    sweep: Any = override.value()
    if override.is_interval_sweep():
        return Span(sweep.start, sweep.end, None, "log" in sweep.tags)
    if (count := _number_of_values(override)) < 1:
        raise UsageError(f"{override.key_or_group} is swept over no values. Check its range or pattern.")
    if override.is_range_sweep() and isinstance(sweep.start + sweep.step, int):
        low, high = sorted((sweep.start, sweep.start + (count - 1) * sweep.step))
        return Span(low, high, abs(sweep.step), "log" in sweep.tags)
    if count > MOST_TRIALS:
        raise UsageError(f"{override.input_line} has over {MOST_TRIALS:,} values. Use interval(low,high).")
    return list(map(str, override.sweep_iterator(Transformer.str)))


def _examples(override: Override) -> list[str]:
    """An override for each of its choices, or one for the start of its range or interval."""
    sweep: Any = override.value()
    is_span = override.is_interval_sweep() or override.is_range_sweep()
    values = [sweep.start] if is_span else override.sweep_iterator(Transformer.str)
    return [f"{override.get_key_element()}={value}" for value in values]


def _check_grid_size(overrides: Sequence[Override]) -> None:
    sizes = {override.get_key_element(): _number_of_values(override) for override in overrides}
    for key, size in sizes.items():
        if size < 1:
            raise UsageError(f"{key} is swept over no values. Check its range or pattern.")
    count = math.prod(sizes.values())
    if count > MOST_TRIALS:
        factors = " × ".join(f"{size:,} of {key}" for key, size in sizes.items() if size > 1)
        raise UsageError(
            f"This grid has {count:,} trials ({factors}), and the limit is {MOST_TRIALS:,}. "
            "Sweep fewer values, or sample them with search=optuna."
        )
    if count > _TRIALS_WORTH_A_NOTICE:
        terminal.say(f"Composing and checking {count:,} trials.")


def _number_of_values(override: Override) -> int:
    """A range is counted without listing it."""
    if not override.is_discrete_sweep():
        return 1
    sweep: Any = override.value()
    if not override.is_range_sweep():
        return sum(1 for _ in override.sweep_iterator())
    try:
        return math.ceil((sweep.stop - sweep.start) / sweep.step)
    except (ArithmeticError, ValueError):
        raise UsageError(f"{override.input_line} never ends. Give finite bounds, and a step other than 0.") from None


def asks_for_multirun(config: DictConfig) -> bool:
    return OmegaConf.select(config, "hydra.mode") == RunMode.MULTIRUN


@dataclass
class _TaskFunction:
    """A class rather than a closure, as launchers pickle it."""

    trial: Callable[[Job], float]

    def __call__(self, config: DictConfig) -> Any:
        return self.trial(to_job(config))

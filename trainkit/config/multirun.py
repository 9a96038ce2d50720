"""Hydra's sweep syntax and plugins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from trainkit.config.application import Application, to_job
from trainkit.config.job import Job
from trainkit.config.overrides import literal, quoted
from trainkit.foundations.errors import UsageError, require_packages

_PLUGINS = {
    "optuna": ("hydra_plugins.hydra_optuna_sweeper", "hydra-optuna-sweeper 'sqlalchemy<2' 'alembic<1.15'"),
    "submitit": ("hydra_plugins.hydra_submitit_launcher", "hydra-submitit-launcher"),
}


class Multirun:
    def __init__(self, app: Application, overrides: Sequence[str]) -> None:
        self._app, self._overrides = app, list(overrides)
        for override in overrides:
            for name, (module, packages) in _PLUGINS.items():
                if override.startswith(("search=optuna", "hydra/sweeper=", "hydra/launcher=")) and name in override:
                    require_packages(override, {module: packages})
            if override.startswith("hydra.sweep."):
                raise UsageError("With -m, run.dir names the sweep's folder. Use it instead of hydra.sweep.dir.")
        self._config = app.compose(overrides, RunMode.MULTIRUN)
        hydra = self._config.hydra
        self.is_grid = hydra.sweeper._target_.endswith(".BasicSweeper")
        self.runs_here = hydra.launcher._target_.endswith(".BasicLauncher")

    def grid(self) -> list[Job]:
        """One job for each point. For another sweeper, one job from the settings that it leaves alone."""
        params = [f"{key}={value}" for key, value in (self._config.hydra.sweeper.get("params") or {}).items()]
        with self._app.explaining():
            parser = OverridesParser.create(self._app.hydra.config_loader)
            if self.is_grid:
                points = BasicSweeper.split_arguments(parser.parse_overrides(params + self._overrides), None)[0]
            else:
                points = [
                    [o.input_line or "" for o in parser.parse_overrides(self._overrides) if not o.is_sweep_override()]
                ]
        return [self._app.job(point) for point in points]

    def run_with_plugins(self, folder: Path, trial: Callable[[Job], float], mode: str) -> None:
        """`mode` is the monitor's, which a sweeper with a `direction` then follows."""
        extra = [
            f"hydra.sweep.dir={quoted(literal(str(folder)))}",
            "hydra.output_subdir=null",
            "hydra/job_logging=none",
            "hydra/hydra_logging=none",
        ]
        if "direction" in self._config.hydra.sweeper and not any(
            "hydra.sweeper.direction" in o for o in self._overrides
        ):
            extra.append(f"hydra.sweeper.direction={mode}imize")
        with self._app.explaining():
            self._app.hydra.multirun(self._app.config_name, _TaskFunction(trial), self._overrides + extra, False)


def asks_for_multirun(config: DictConfig) -> bool:
    return OmegaConf.select(config, "hydra.mode") == RunMode.MULTIRUN


@dataclass
class _TaskFunction:
    """A class rather than a closure, as launchers pickle it."""

    trial: Callable[[Job], float]

    def __call__(self, config: DictConfig) -> Any:
        return self.trial(to_job(config))

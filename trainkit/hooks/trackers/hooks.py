"""Each tracker's options. None of this imports the tracker's library."""

import os
import re
from pathlib import Path
from typing import Any, Literal

from trainkit.foundations.credentials import redacted_text
from trainkit.foundations.errors import UsageError, require_packages
from trainkit.foundations.intervals import Clock
from trainkit.hooks.trackers.base import Tracker
from trainkit.runs.folder import RunFolder

_DEFAULT_PROJECT = "trainkit"
_HOST_WITHOUT_SCHEME = re.compile(r"[\w.-]+:\d+(/.*)?")


class MLflow(Tracker):
    """Sends the config, the metrics and pictures to MLflow at each checkpoint.

    The trials of a sweep are nested under one run. MLflow's parameters cannot change, so a value that changes on
    resume becomes a tag such as `changed.optimizer.lr`. The tag `trainkit.progress` shows the step between
    checkpoints.

    Args:
        tracking_uri: The server or database, without a password. By default MLFLOW_TRACKING_URI, or else mlflow.db in
            `run.root`.
        experiment: The MLflow experiment. By default MLFLOW_EXPERIMENT_NAME, or else `trainkit`.
        pictures: Send what the task draws and what hooks log.
        weights: Send the best weights once the run has finished.
        wait: How long the end of a run waits for the tracker to catch up.
    """

    name = "mlflow"
    title = "MLflow"

    def __init__(
        self,
        tracking_uri: str | None = None,
        experiment: str | None = None,
        pictures: bool = True,
        weights: bool = False,
        wait: Clock = "30s",
    ) -> None:
        super().__init__(pictures, weights, wait)
        self._uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_PROJECT
        if self._uri and _HOST_WITHOUT_SCHEME.fullmatch(self._uri):
            shown = redacted_text(f"http://{self._uri}")
            raise UsageError(f"hooks.mlflow.tracking_uri: MLflow's address needs a scheme, as in {shown}")
        needed = {"mlflow": "mlflow-skinny"}
        if not self._uri or self._uri.startswith(("sqlite", "postgresql", "mysql", "mssql")):
            needed |= {"sqlalchemy": "sqlalchemy", "alembic": "alembic"}
        require_packages("hooks.mlflow", needed)

    def _options(self, folder: RunFolder) -> dict[str, Any]:
        root = Path(folder.config().get("run", {}).get("root") or folder.path.parent)
        return {"uri": self._uri or f"sqlite:///{root.absolute() / 'mlflow.db'}", "experiment": self._experiment}


class WandB(Tracker):
    """Sends the config, the metrics and pictures to Weights & Biases at each checkpoint.

    The trials of a sweep form a group. The summary's `trainkit_progress` shows the step between checkpoints.

    Args:
        project: The W&B project. By default WANDB_PROJECT, or else `trainkit`.
        entity: The user or team. By default W&B's own setting.
        mode: `offline` writes to the run's folder, for `wandb sync`. By default W&B's own setting.
        pictures: Send what the task draws and what hooks log.
        weights: Send the best weights once the run has finished.
        wait: How long the end of a run waits for the tracker to catch up.
    """

    name = "wandb"
    title = "W&B"

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        mode: Literal["online", "offline"] | None = None,
        pictures: bool = True,
        weights: bool = False,
        wait: Clock = "30s",
    ) -> None:
        super().__init__(pictures, weights, wait)
        self._project = project or os.environ.get("WANDB_PROJECT") or _DEFAULT_PROJECT
        self._entity = entity or os.environ.get("WANDB_ENTITY")
        self._mode = mode or os.environ.get("WANDB_MODE")
        if refused := re.search(r"[/\\#?%:]", self._project):
            raise UsageError(f"hooks.wandb.project: W&B takes no {refused[0]} in a project's name. Choose another.")
        require_packages("hooks.wandb", {"wandb": "wandb"})

    def _options(self, folder: RunFolder) -> dict[str, Any]:
        return {"project": self._project, "entity": self._entity, "mode": self._mode}

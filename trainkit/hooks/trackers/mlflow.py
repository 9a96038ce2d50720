"""The upload process's session with MLflow."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run, RunTag

from trainkit.foundations import files
from trainkit.foundations.sections import flatten
from trainkit.hooks.trackers.backlog import Row
from trainkit.hooks.trackers.connection import Connection, Ending, TrackedRun
from trainkit.hooks.trackers.identity import Identity, lock_file
from trainkit.hooks.trackers.names import SafeNames
from trainkit.runs.stored_yaml import to_yaml

_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the upload process retries, and first asks what has arrived
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ALLOW_FILE_STORE": "true",  # only reached by naming a folder
}
_KEY_TAG = "trainkit.key"
_MARK_TAG = "trainkit.mark"
_METRICS_IN_A_REQUEST = 1000
_LONGEST_VALUE = 5000


class Session(Connection):
    def __init__(self, uri: str, experiment: str) -> None:
        for name, value in _SETTINGS.items():
            os.environ.setdefault(name, value)
        self._database = Path(uri.removeprefix("sqlite:///")).absolute() if uri.startswith("sqlite:///") else None
        if self._database:
            _create_database(self._database)
        self._uri = f"sqlite:///{self._database}" if self._database else uri
        self._client = MlflowClient(self._uri)
        self._experiment = self._experiment_id(experiment)
        self._metric_names = SafeNames()
        self._picture_names = SafeNames()
        self._last_step = 0
        self._trained_seconds = 0.0
        self._waiting: dict[str, Path] = {}
        """Files, by their path among the artifacts."""
        self._uploaded: set[str] | None = None

    def open(self, run: TrackedRun) -> str | None:
        self._run = run
        self._found = self._find(run.identity) or self._create(run.identity, self._place_in(run.sweep))
        self._id = self._found.info.run_id
        self._held_through = {metric.key: metric.step for metric in self._found.data.to_proto().metrics}
        return self._found.data.tags.get(_MARK_TAG)

    def begin(self) -> str:
        self._client.update_run(self._id, "RUNNING")
        names = SafeNames()
        now = {names(key): str(value)[:_LONGEST_VALUE] for key, value in flatten(self._run.config).items()}
        first = self._found.data.params
        # Parameters cannot change, so a resume's other values become tags.
        changed = {f"changed.{key}": now.get(key, "None") for key in first if now.get(key, "None") != first[key]}
        for tag in self._found.data.tags.keys() - changed.keys():
            if tag.startswith("changed."):
                self._client.delete_tag(self._id, tag)
        params = [Param(key, value) for key, value in now.items() if key not in first]
        tags = [RunTag(key, value) for key, value in changed.items()]
        self._client.log_batch(self._id, params=params, tags=tags, synchronous=True)
        if self._uri.startswith("http"):
            return f"{self._uri.rstrip('/')}/#/experiments/{self._experiment}/runs/{self._id}"
        return f"run {self._id} in {self._uri}"

    def send(self, rows: Sequence[Row], mark: str) -> None:
        self.note(_MARK_TAG, mark)
        metrics = (metric for row in rows for metric in self._new_metrics(row))
        while batch := list(islice(metrics, _METRICS_IN_A_REQUEST)):
            self._client.log_batch(self._id, metrics=batch, synchronous=True)
        for row in rows:
            for name, path in row.pictures.items():
                self._waiting[f"pictures/{self._picture_names(name.replace('/', '-'))}-{row.step:08}.png"] = path

    def note(self, name: str, text: str) -> None:
        self._client.set_tag(self._id, name, text, synchronous=True)

    def attach(self, path: Path) -> None:
        self._waiting[path.relative_to(self._run.identity.folder).as_posix()] = path

    def upload(self) -> None:
        if self._uploaded is None:
            self._client.log_text(self._id, to_yaml(self._run.config), "config.yaml")
            self._uploaded = {file.path for file in self._client.list_artifacts(self._id, "pictures")}
        for name, path in list(self._waiting.items()):
            if name not in self._uploaded:
                self._upload(path, Path(name))
            del self._waiting[name]

    def end(self, ending: Ending) -> None:
        self._client.set_terminated(self._id, ending.name)
        # A slow server may have carried out a request to create the run after its sender had given up.
        for twin in self._runs_of(self._run.identity):
            if twin.info.run_id != self._id and not twin.data.params:
                self._client.delete_run(twin.info.run_id)

    def close(self) -> None:
        """The client holds nothing open."""

    def _new_metrics(self, row: Row) -> Iterator[Metric]:
        # MLflow drops an exact repeat. So the time comes from the log, and a request that arrives late does no harm.
        step_seconds = row.values.get("time/step", math.nan)
        self._trained_seconds += 0 if math.isnan(step_seconds) else step_seconds * (row.step - self._last_step)
        self._last_step = row.step
        timestamp = round((self._run.identity.created + self._trained_seconds) * 1000)
        for name, value in row.values.items():
            key = self._metric_names(name)
            if row.step > self._held_through.get(key, -1):
                yield Metric(key, value, timestamp, row.step)

    def _upload(self, path: Path, name: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="trainkit-") as scratch:  # MLflow keeps the name of the file
            renamed = Path(scratch, name.name)
            renamed.symlink_to(path)
            self._client.log_artifact(self._id, str(renamed), str(name.parent) if name.parent.name else None)

    def _experiment_id(self, name: str) -> str:
        found = self._client.get_experiment_by_name(name)
        if found is None:
            # MLflow would put a local database's files in whichever directory the command was given.
            artifacts = (self._database.parent / "mlflow-artifacts").as_uri() if self._database else None
            try:
                return self._client.create_experiment(name, artifacts)
            except MlflowException:
                if (found := self._client.get_experiment_by_name(name)) is None:  # or another run was faster
                    raise
        return found.experiment_id

    def _place_in(self, sweep: Identity | None) -> dict[str, str]:
        """The tags that nest a trial under its sweep."""
        if sweep is None:
            return {}
        with files.locked(lock_file(sweep.folder, "parent")):
            parent = self._find(sweep) or self._create(sweep, {})
        if parent.info.status == "RUNNING":  # it only holds the trials, and no process outlives them all
            self._client.set_terminated(parent.info.run_id)
        return {"mlflow.parentRunId": parent.info.run_id, "trainkit.sweep": sweep.folder.name}

    def _find(self, identity: Identity) -> Run | None:
        return max(self._runs_of(identity), key=lambda run: (bool(run.data.params), run.info.run_id), default=None)

    def _runs_of(self, identity: Identity) -> Sequence[Run]:
        return self._client.search_runs([self._experiment], f"tags.`{_KEY_TAG}` = '{identity.key}'")

    def _create(self, identity: Identity, tags: Mapping[str, str]) -> Run:
        tags = {_KEY_TAG: identity.key, "mlflow.source.name": "trainkit", **tags}
        return self._client.create_run(self._experiment, round(identity.created * 1000), tags, identity.folder.name)


def _create_database(path: Path) -> None:
    """MLflow makes its tables one by one, and cannot open a database in which that was cut short."""
    if path.exists():
        return
    with files.locked(path.with_name(f".{path.name}.lock")):
        if path.exists():
            return
        unfinished = path.with_name(f".{path.name}.new")
        for leftover in unfinished, unfinished.with_suffix(".new-journal"):
            leftover.unlink(missing_ok=True)
        MlflowClient(f"sqlite:///{unfinished}").search_experiments()
        unfinished.replace(path)

"""The upload process's session with Weights & Biases."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import wandb

from trainkit.foundations import terminal
from trainkit.hooks.trackers.backlog import Row
from trainkit.hooks.trackers.connection import Connection, Ending, TrackedRun
from trainkit.hooks.trackers.names import SafeNames

_MARK = "trainkit_mark"
_EXIT_CODES = {Ending.FINISHED: 0, Ending.FAILED: 1, Ending.KILLED: 255}  # 255 is what W&B gives Ctrl-C


class Session(Connection):
    def __init__(self, project: str, entity: str | None, mode: Any) -> None:
        self._destination = {"project": project, "entity": entity, "mode": mode}
        self._picture_names = SafeNames()
        self._ending = Ending.KILLED
        self._remote: Any = None

    def open(self, run: TrackedRun) -> str | None:
        self._run = run
        # An offline run cannot be continued, and a kill may have cut it short. So it is written again, whole.
        for earlier in run.workspace.glob("wandb/offline-run-*"):
            shutil.rmtree(earlier)
        self._remote = wandb.init(
            **self._destination,
            id=run.identity.key,
            name=run.identity.folder.name,
            group=f"{run.sweep.folder.name}-{run.sweep.key[:6]}" if run.sweep else None,
            dir=run.workspace,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(
                symlink=False,
                # W&B would record these of the upload process, not of the training.
                console="off",
                save_code=False,
                disable_git=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
            ),
        )
        # W&B still links to a log in its cache, and `resume` takes a link out of the folder for a danger.
        for link in filter(Path.is_symlink, Path(self._remote.dir).parent.glob("logs/*")):
            link.unlink()
        self._first_open_step = self._remote.step
        return self._remote.summary.get(_MARK)

    def begin(self) -> str:
        self._remote.config.update(dict(self._run.config), allow_val_change=True)
        if self._remote.offline:
            folder = terminal.short_path(Path(self._remote.dir).parent)
            return f"offline. To upload the run once it has ended: wandb sync {shlex.quote(folder)}"
        return str(self._remote.url)

    def send(self, rows: Sequence[Row], mark: str) -> None:
        self.note(_MARK, mark)
        for row in rows:
            pictures = {self._picture_names(name): path for name, path in row.pictures.items()}
            if row.step >= self._first_open_step:
                images = {name: wandb.Image(str(path)) for name, path in pictures.items()}
                self._remote.log({**images, **row.values}, step=row.step, commit=True)
            elif row.step == self._first_open_step - 1:  # W&B has closed this step, and a resume may have added to it
                self._remote.summary.update(dict(row.values))

    def note(self, name: str, text: str) -> None:
        self._remote.summary[name.replace(".", "_")] = text

    def attach(self, path: Path) -> None:
        kind = "model" if path.suffix == ".pt" else "log"
        self._remote.log_artifact(path, name=f"{path.stem}-{self._run.identity.key}", type=kind)

    def upload(self) -> None:
        """W&B's own process does it."""

    def end(self, ending: Ending) -> None:
        self._ending = ending

    def close(self) -> None:
        try:
            if self._remote is not None:
                self._remote.finish(_EXIT_CODES[self._ending])
        finally:
            wandb.teardown()  # if W&B's own process has died, the next session then starts another

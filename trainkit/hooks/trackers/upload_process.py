"""The process that carries a run's folder to a tracker."""

import json
import math
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from trainkit.foundations import files
from trainkit.foundations.credentials import redacted, redacted_text
from trainkit.hooks.trackers.backlog import Backlog
from trainkit.hooks.trackers.connection import Connection, Ending, TrackedRun
from trainkit.hooks.trackers.identity import TRACKING_FOLDER, Identity, lock_file
from trainkit.hooks.trackers.messages import Report, StartMessage
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.sweep_folder import SweepFolder

_ROUND_SECONDS = 1
_MOST_SECONDS_BETWEEN_ATTEMPTS = 30
_SECONDS_AS_AN_ORPHAN = 3
_LONGEST_PROBLEM = 300


class UploadProcess:
    def __init__(self, message: StartMessage, report: Callable[[Report, str], None]) -> None:
        self._order = message
        self._report = report
        self._folder = RunFolder(Path(message.run_dir))
        self._connection: Connection | None = None
        self._backlog = Backlog(self._folder, message.pictures)
        self._has_begun = False
        self._progress = ""
        self._place = ""

    def run(self, has_ended: threading.Event) -> bool:
        """Deliver until the run has ended, and once more. Returns whether that last delivery was complete."""
        failures = 0
        while True:
            is_last = has_ended.is_set()
            was_connected = self._connection is not None
            try:
                self._deliver(is_last)
            except Exception as error:
                failures += 1
                self._report(Report.PROBLEM, _described(error))
            else:
                if failures:
                    self._report(Report.RECOVERED, "")
                failures = 0
            went_stale = failures > 0 and was_connected and self._connection is None
            if is_last and not went_stale:  # a new connection may work where an old one did not
                return failures == 0
            has_ended.wait(min(_ROUND_SECONDS * 2**failures, _MOST_SECONDS_BETWEEN_ATTEMPTS))

    def _deliver(self, is_last: bool) -> None:
        summary = files.read_json(self._folder.summary_file)
        status = summary.get("status") if is_last else "running"
        try:
            connection = self._confirmed_connection(status)
            if connection is None:
                if is_last:
                    self._disconnect()
                return
            self._send(connection, summary)
            if is_last:
                self._end(connection, summary)
        except Exception:
            with suppress(Exception):
                self._disconnect()
            raise
        connection.upload()
        if is_last:
            self._disconnect()

    def _confirmed_connection(self, status: str | None) -> Connection | None:
        """None while the tracker is ahead of the log, as after a damaged checkpoint. The steps may yet agree."""
        connection = self._connection or self._connect(Identity.of(self._folder.path, self._order.tracker))
        backlog = self._backlog
        backlog.read_through(self._settled_step(status))
        if backlog.has_diverged or (status in DONE and not backlog.is_confirmed):
            self._report(Report.NEWS, "the tracker's run has other results than this folder, so a new one is begun.")
            self._disconnect()
            self._connect(Identity.renewed(self._folder.path, self._order.tracker))
            return self._confirmed_connection(status)
        return connection if backlog.is_confirmed else None

    def _settled_step(self, status: str | None) -> float:
        """A tracker cannot take a value back, so it gets only the rows that a resume would keep."""
        if status in DONE:
            return math.inf
        saved = max(self._folder.numbered_checkpoints(), default=0)
        if saved > self._order.resumed_at or status == "interrupted":
            return saved
        return self._order.settled_at_start

    def _connect(self, identity: Identity) -> Connection:
        tracker = self._order.tracker
        run = TrackedRun(identity, self._sweep(), redacted(self._folder.config()), self._folder.path / TRACKING_FOLDER)
        connection: Connection = pkgutil.resolve_name(f"{__package__}.{tracker}:Session")(**self._order.options)
        self._connection = connection
        self._has_begun = False
        self._progress = ""
        self._backlog = Backlog(self._folder, self._order.pictures)
        self._backlog.expect(connection.open(run))
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _sweep(self) -> Identity | None:
        sweep = SweepFolder(self._folder.path.parent)
        if not sweep.is_sweep():
            return None
        with files.locked(lock_file(sweep.path, "key")):  # trials start side by side
            return Identity.of(sweep.path, self._order.tracker)

    def _send(self, connection: Connection, summary: Mapping[str, Any]) -> None:
        if not self._has_begun:
            place = redacted_text(connection.begin())
            self._has_begun = True
            if place != self._place:
                self._place = place
                self._report(Report.NEWS, place)
        if rows := self._backlog.take():
            connection.send(rows, self._backlog.mark)
        if (progress := _progress(summary)) != self._progress:
            connection.note("trainkit.progress", progress)
            self._progress = progress

    def _end(self, connection: Connection, summary: Mapping[str, Any]) -> None:
        if summary.get("status") in DONE:
            for path in sorted(self._folder.weights.glob("best*.pt")) if self._order.weights else ():
                connection.attach(path)
            connection.end(Ending.FINISHED)
        elif summary.get("status") == "failed":
            connection.attach(self._folder.metrics_file)  # the rows since the checkpoint may show the cause
            connection.end(Ending.FAILED)
        else:
            connection.end(Ending.KILLED)


def _progress(summary: Mapping[str, Any]) -> str:
    """Between checkpoints, this line is all that changes in the tracker."""
    parts = [f"step {summary.get('step')} of {summary.get('total_steps')}"]
    if (loss := summary.get("metrics", {}).get("train/loss")) is not None:
        parts.append(f"train/loss {loss:.4g}")
    if summary.get("reason"):
        parts.append(redacted_text(str(summary["reason"]))[:_LONGEST_PROBLEM])
    return ", ".join(parts)


def _described(error: BaseException) -> str:
    """A refused connection comes wrapped in several layers, of which the innermost is the plainest."""
    cause: BaseException | None = error
    while cause is not None and not (isinstance(cause, OSError) and cause.strerror):
        cause = cause.__cause__ or cause.__context__
    text = str(cause or error) or type(error).__name__
    return " ".join(redacted_text(text).split())[:_LONGEST_PROBLEM].rstrip(".")


def main() -> NoReturn:
    message = StartMessage(**json.loads(sys.stdin.readline()))
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the libraries print too

    def report(kind: Report, text: str) -> None:
        with suppress(OSError):  # the run was killed
            print(json.dumps([kind, text]), file=reports)

    has_ended = threading.Event()
    threading.Thread(target=_await_the_end, args=(has_ended,), daemon=True).start()
    threading.Thread(target=_leave_with_parent, args=(message.parent, has_ended), daemon=True).start()
    is_complete = False
    try:
        # A killed run's upload process may still be here.
        with files.locked(lock_file(Path(message.run_dir), message.tracker)):
            is_complete = UploadProcess(message, report).run(has_ended)
    except Exception as error:
        report(Report.PROBLEM, _described(error))
    os._exit(0 if is_complete else 1)  # the libraries' exit handlers may wait for their servers


def _await_the_end(has_ended: threading.Event) -> None:
    sys.stdin.readline()
    has_ended.set()


def _leave_with_parent(parent: int, has_ended: threading.Event) -> None:
    """When the run is killed outright, there is a moment left to tell the tracker."""
    while os.getppid() == parent:
        time.sleep(0.1)
    has_ended.set()
    time.sleep(_SECONDS_AS_AN_ORPHAN)
    os.killpg(os.getpid(), signal.SIGKILL)

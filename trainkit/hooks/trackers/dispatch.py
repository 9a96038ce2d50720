"""The training process's side of an upload process. It uses no thread, and waits only in `finish`."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from trainkit.foundations import import_path, process, pulse, terminal
from trainkit.hooks.trackers.messages import Report, StartMessage

_SCRIPT = f"from {__package__}.upload_process import main\nmain()\n"
_POLL_SECONDS = 0.05
_SECONDS_BETWEEN_STARTS = 30
_MENTION_WAITING_AFTER_SECONDS = 5


class Dispatch:
    def __init__(self, message: StartMessage, title: str) -> None:
        self._order = message
        self._title = title
        self._upload_process: subprocess.Popen[bytes] | None = None
        self._started = -float("inf")
        self._unread = b""
        self._is_ending = False
        self.problem: str | None = None
        """Why the latest delivery failed, if it did."""

    def tend(self) -> None:
        """Pass on what the upload process has said, and start one if there is none."""
        self._relay()
        if not self._is_alive() and time.monotonic() - self._started > _SECONDS_BETWEEN_STARTS:
            self._start()

    def finish(self, is_overdue: Callable[[], bool]) -> bool:
        """Have the rest delivered. Returns whether that was done in time."""
        self._is_ending = True
        try:
            if not self._is_alive():
                self._relay()
                self._start()
            self._tell("end")
            mention_at = time.monotonic() + _MENTION_WAITING_AFTER_SECONDS
            while self._is_alive() and not is_overdue():
                self._relay()
                if time.monotonic() > mention_at:
                    mention_at = float("inf")
                    terminal.say(f"Waiting for {self._title}. Ctrl-C leaves the rest for later.")
                pulse.tick()
                time.sleep(_POLL_SECONDS)
            self._relay()
            return self._upload_process is not None and self._upload_process.returncode == 0
        finally:
            self.dismiss()

    def dismiss(self) -> None:
        upload_process, self._upload_process = self._upload_process, None
        if upload_process is None:
            return
        with suppress(OSError), upload_process:  # which closes the pipes, and waits
            os.killpg(upload_process.pid, signal.SIGKILL)  # W&B has a process of its own

    def _is_alive(self) -> bool:
        return self._upload_process is not None and self._upload_process.poll() is None

    def _start(self) -> None:
        self.dismiss()
        self._started = time.monotonic()
        self._unread = b""
        try:
            # It keeps the stop signals blocked: SLURM sends them to every process, and it has yet to report the stop.
            with process.signals_held():
                self._upload_process = subprocess.Popen(
                    [sys.executable, "-c", import_path.as_script() + _SCRIPT],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        except OSError as error:
            self._hear(Report.PROBLEM, f"cannot start a process: {error.strerror}")
            return
        assert self._upload_process.stdout is not None
        os.set_blocking(self._upload_process.stdout.fileno(), False)
        self._tell(dataclasses.asdict(self._order))

    def _tell(self, message: object) -> None:
        if self._upload_process and self._upload_process.stdin:
            with suppress(BrokenPipeError):
                self._upload_process.stdin.write(json.dumps(message).encode() + b"\n")

    def _relay(self) -> None:
        if self._upload_process and self._upload_process.stdout:
            *lines, self._unread = (self._unread + (self._upload_process.stdout.read() or b"")).split(b"\n")
            for line in lines:
                with suppress(ValueError, TypeError):  # Python's start-up files may print as well
                    kind, text = json.loads(line)
                    self._hear(Report(kind), text)

    def _hear(self, kind: Report, text: str) -> None:
        if kind is Report.NEWS:
            terminal.say(f"{self._title}: {text}")
        elif kind is Report.PROBLEM:
            if self.problem is None and not self._is_ending:
                terminal.say(f"{self._title}: {text}. Training goes on, and the tracker is tried again.", "yellow")
            self.problem = text
        else:
            self.problem = None
            terminal.say(f"{self._title} has caught up.")

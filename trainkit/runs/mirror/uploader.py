"""Runs a sender in the background, and tries again for as long as the store is away."""

import threading
import time

from trainkit.foundations import pulse, terminal
from trainkit.runs.mirror.ownership import Taken
from trainkit.runs.mirror.sender import Incomplete, Sender

PATIENCE_SECONDS = 60
_SLOWEST_BYTES_PER_SECOND = 1e6
"""A file that is under way gets this much more time."""
_ROUND_EVERY_SECONDS = 30
_MOST_SECONDS_BETWEEN_TRIES = 5
_POLL_SECONDS = 0.1


class _Closed(Exception):
    pass


class Uploader:
    def __init__(self, sender: Sender, patience: float = PATIENCE_SECONDS) -> None:
        self.patience = patience
        """The seconds without progress after which `wait` gives up."""
        self._sender = sender
        self._closed = threading.Event()
        self._asked = 0
        self._answered = 0
        self._problem: str | None = None
        self._has_warned = False
        self._has_given_up = False
        self._waiting_since: float | None = None
        self._extra_seconds = 0.0
        self._files_begun = 0
        """In this round."""
        self._failed_at_file = 0
        self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)
        self._thread.start()

    def warn_if_stuck(self) -> None:
        """A store that never answers raises no error for a long time."""
        since = self._waiting_since
        if since is not None and time.monotonic() - since > self.patience + self._extra_seconds:
            self._warn(self._silence())

    def wait(self) -> str | None:
        """Until the mirror has all that the folder holds now. Returns None, or why it has not."""
        self._asked += 1
        began = time.monotonic()
        has_said = False
        while self._answered < self._asked:
            pulse.tick()
            if self._has_given_up:
                return "The wait for it was interrupted."
            now = time.monotonic()
            since = max(began, self._waiting_since or now)
            if not self._thread.is_alive() or now - since > self.patience + self._extra_seconds:
                return self._problem or self._silence()
            if now - began > 2 and not has_said:
                has_said = True
                terminal.say(f"Waiting for the mirror, {self._sender.url}")
            time.sleep(_POLL_SECONDS / 4)
        return self._problem

    def give_up(self) -> None:
        """End a `wait` now. A signal handler may call it."""
        self._has_given_up = True

    def close(self) -> None:
        self._closed.set()
        self._thread.join(10 * _POLL_SECONDS)  # an upload may never end

    def _run(self) -> None:
        news = None
        due = 0.0
        failures = 0
        while not self._closed.is_set():
            asked = self._asked
            is_wanted = asked > self._answered or self._sender.news() != news
            if time.monotonic() < due and (failures or not is_wanted):
                self._closed.wait(_POLL_SECONDS)
                continue
            news = self._sender.news()
            self._waiting_since = self._waiting_since or time.monotonic()
            self._files_begun = 0
            try:
                is_complete = self._sender.send(self._on_file)
            except _Closed:
                return
            except Taken as error:
                self._problem = str(error)
                terminal.warn(self._problem)
                return
            except Incomplete as error:  # until the next checkpoint
                self._problem = str(error)
                self._waiting_since = None
                self._answered = asked
                due = time.monotonic() + _ROUND_EVERY_SECONDS
            except Exception as error:  # nothing that happens to a copy may end the run
                self._problem = str(error)
                self._extra_seconds = 0
                self._failed_at_file = max(self._failed_at_file, self._files_begun)
                self._warn(self._problem)
                failures += 1
                due = time.monotonic() + min(2**failures / 4, _MOST_SECONDS_BETWEEN_TRIES)
            else:
                failures = 0
                self._recover()
                self._answered = asked if is_complete else self._answered
                due = time.monotonic() + _ROUND_EVERY_SECONDS if is_complete else 0

    def _on_file(self, size: int) -> None:
        if self._closed.is_set():
            raise _Closed
        # A try that fails where the last one did has made no progress.
        self._files_begun += 1
        if self._files_begun > self._failed_at_file:
            self._waiting_since = time.monotonic()
        self._extra_seconds = size / _SLOWEST_BYTES_PER_SECOND

    def _recover(self) -> None:
        self._problem = None
        self._waiting_since = None
        self._extra_seconds = 0
        self._failed_at_file = 0
        if self._has_warned:
            self._has_warned = False
            terminal.say(f"The mirror answers again: {self._sender.url}")

    def _warn(self, problem: str) -> None:
        if not self._has_warned and not self._closed.is_set():
            self._has_warned = True
            terminal.warn(f"The mirror is falling behind, and is tried again in the background. {problem}")

    def _silence(self) -> str:
        return f"{self._sender.url} does not answer, or is very slow."

"""`trainer.timeout`: ends a run that has hung, and says which rank is the cause.

A run has hung when no rank has made progress for that long, or when one has not answered for that long.
So any number of ranks may wait, for any time, while one of them is at work.
"""

import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from trainkit.foundations import process, pulse, srun_failure, terminal
from trainkit.foundations.errors import TrainingError
from trainkit.foundations.hang_diagnosis import HangDiagnosis
from trainkit.foundations.rank_status import RankStatus, Status
from trainkit.foundations.stacks import Dumps, Stack

LONG_PATIENCE_SECONDS = 1800
"""Without a timeout, and for work that cannot show its progress."""
_BEAT_SECONDS = 0.25
_MOST_SECONDS_BETWEEN_ROLL_CALLS = 5
_WARN_OF_SILENCE_SECONDS = 20  # before a launcher, 30 s after a stop signal, kills the ranks
_WARN_OF_WAITING_SECONDS = 300
_REPORTING_SECONDS = 10

Failure = Callable[[BaseException], BaseException]


@dataclass(frozen=True)
class Watched:
    """What the watchdog needs of a `fit` under way."""

    thread: int
    steps_done: Callable[[], int]
    record_failure: Callable[[BaseException], None]


@dataclass
class _Peer:
    status: Status
    answered_at: float
    advanced_at: float


class Watchdog:
    def __init__(
        self, rank: int = 0, rank_status: RankStatus | None = None, first_failure: Failure | None = None
    ) -> None:
        """`first_failure` tells the other ranks, and gives the error back unless one of them was first."""
        self.timeout: float | None = None
        self._rank = rank
        self._rank_status = rank_status
        self._first_failure = first_failure or (lambda error: error)
        self._watched: Watched | None = None
        self._is_ending = False
        self._thread: threading.Thread | None = None
        self._leaving = threading.Event()

    def start(self) -> None:
        pulse.share_with_children()
        self._dumps = Dumps()
        own = Status(self._rank, socket.gethostname(), self._dumps.handle(os.getpid()), 0, 0, None, Stack())
        self._self = _Peer(own, 0, 0)
        self._peers: dict[int, _Peer] = {}
        self._heard_at = 0.0
        self._asked_at: float | None = None
        self._has_warned = False
        if self._rank_status:
            self._rank_status.start(own)
            self._rank_status.ask()  # once the store's host has frozen, it is too late to learn who that is
        self._leaving.clear()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if self._thread is None:
            return
        self._leaving.set()
        self._thread.join()  # if it is reporting a hang, the process ends here
        self._thread = None
        self._dumps.close()
        if self._rank_status:
            self._rank_status.close()

    @contextmanager
    def watching(self, watched: Watched) -> Iterator[None]:
        """Several ranks are watched from the moment that they meet; a single process only here, if asked."""
        starts = self._thread is None and self.timeout is not None
        self._watched = watched
        if starts:
            self.start()
        try:
            yield
        finally:
            self._watched = None
            pulse.tick()
            if starts:
                self.stop()

    def hold_if_ending(self) -> None:
        """Once the run has been given up, it must not go on, even if the rank that held it up does."""
        if self._is_ending:
            threading.Event().wait()

    @property
    def _now(self) -> float:
        """Counted in beats, so that a job that was suspended as a whole has not hung."""
        return self._self.status.beat * _BEAT_SECONDS

    def _watch(self) -> None:
        while not self._leaving.wait(_BEAT_SECONDS):
            self._beat()
            self._hear_the_others()
            if self._now - self._self.advanced_at > _BEAT_SECONDS:
                self._ask_the_others()
                self._judge()
            else:
                self._asked_at = None
                self._has_warned = False

    def _beat(self) -> None:
        watched = self._watched
        last = self._self.status
        steps_done = watched.steps_done() if watched else None
        stack = Stack.of_thread(watched.thread if watched else threading.main_thread().ident or 0)
        # Without this, the first wait after long work would count as having lasted as long as that work.
        has_ended_slow_work = _is_at_slow_work(last) and stack.waits_for_ranks
        has_advanced = pulse.has_ticked() or steps_done != last.steps_done or has_ended_slow_work
        self._self.status = replace(
            last,
            beat=last.beat + 1,
            advances=last.advances + has_advanced,
            steps_done=steps_done,
            stack=stack,
            workers=() if has_advanced else last.workers or self._busy_workers(stack),
        )
        if has_advanced:
            self._self.advanced_at = self._now
        if self._rank_status:
            self._rank_status.post(self._self.status)

    def _busy_workers(self, stack: Stack) -> tuple[Stack | None, ...]:
        is_overdue = self._now - self._self.advanced_at > self._patience / 2
        if not is_overdue or "loading data" not in stack.phases:
            return ()
        handles = [self._dumps.handle(child.pid) for child in multiprocessing.active_children() if child.pid]
        stacks = [handle.stack() for handle in handles if handle.is_here()]
        return tuple(found for found in stacks if found is None or not found.waits_for_a_queue)

    def _hear_the_others(self) -> None:
        answers = self._rank_status.answers() if self._rank_status else []
        if answers:
            self._heard_at = self._now
            self._asked_at = None
        for status in answers:
            peer = self._peers.setdefault(status.rank, _Peer(status, self._now, self._now))
            if status.beat != peer.status.beat:
                peer.answered_at = self._now
            if status.advances != peer.status.advances:
                peer.advanced_at = self._now
            peer.status = status

    def _ask_the_others(self) -> None:
        pause = min(self._patience / 10, _MOST_SECONDS_BETWEEN_ROLL_CALLS)
        if self._rank_status and self._asked_at is None and self._now - self._heard_at >= pause:
            self._asked_at = self._now
            self._rank_status.ask()

    @property
    def _patience(self) -> float:
        return self.timeout or LONG_PATIENCE_SECONDS

    def _judge(self) -> None:
        is_strict = self._watched is not None and self.timeout is not None
        if not (is_strict or self._self.status.stack.waits_for_ranks):
            return  # it may be the user's own long work, and it keeps nobody waiting
        diagnosis = self._diagnosis()
        is_unheard = bool(diagnosis.silent) or diagnosis.has_lost_the_store
        is_slow_work = any(map(_is_at_slow_work, diagnosis.answering))
        patience = max(self._patience, LONG_PATIENCE_SECONDS) if is_slow_work and not is_unheard else self._patience
        if diagnosis.seconds >= patience:
            self._end(diagnosis)
        elif diagnosis.seconds >= (_WARN_OF_SILENCE_SECONDS if is_unheard else _WARN_OF_WAITING_SECONDS):
            self._warn(diagnosis, patience)

    def _diagnosis(self) -> HangDiagnosis:
        own = self._self
        others = [peer for rank, peer in self._peers.items() if rank != self._rank]
        overdue = min(self._patience, _WARN_OF_SILENCE_SECONDS) * 0.75
        if self._asked_at is not None and self._now - self._asked_at > overdue:
            host = [peer.status for peer in others if peer.status.rank == 0]
            return HangDiagnosis(self._now - self._asked_at, [own.status], host, has_lost_the_store=True)

        silent = [peer for peer in others if self._heard_at - peer.answered_at > overdue]
        answering = sorted([own, *(peer for peer in others if peer not in silent)], key=lambda peer: peer.status.rank)
        since = min(peer.answered_at for peer in silent) if silent else max(peer.advanced_at for peer in answering)
        # A rank that has just fallen silent must not be taken for one that answers and is waiting.
        last_answers = [self._heard_at] if silent else [peer.answered_at for peer in others]
        known_until = min(last_answers, default=self._heard_at) if self._rank_status else self._now
        seconds = known_until - max(since, own.advanced_at)
        return HangDiagnosis(seconds, [peer.status for peer in answering], [peer.status for peer in silent])

    def _warn(self, diagnosis: HangDiagnosis, patience: float) -> None:
        waiting = [status.rank for status in diagnosis.answering if status.stack.waits_for_ranks]
        if not self._has_warned and self._rank == min(waiting, default=0):
            message = f"{diagnosis.headline()} The run ends if that lasts {terminal.duration(patience)}."
            terminal.complain(message, label="Warning")
            terminal.record(f"Warning: {message}")
        self._has_warned = True

    def _end(self, diagnosis: HangDiagnosis) -> None:
        """The main thread cannot be made to raise, so the process ends from here."""
        reporter = threading.Thread(target=self._report, args=(diagnosis,), daemon=True)
        reporter.start()
        reporter.join(_REPORTING_SECONDS)  # the terminal or the disk may be what hangs
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(TrainingError.exit_status)

    def _report(self, diagnosis: HangDiagnosis) -> None:
        error = TrainingError(diagnosis.headline())
        is_first = diagnosis.has_lost_the_store or self._first_failure(error) is error
        self._is_ending = True
        if not is_first:
            self.hold_if_ending()  # a launcher would end the rank that reports, once this one has left
        advice = "Nothing was saved since the last checkpoint. If the work is only slow, raise trainer.timeout."
        error = TrainingError("\n".join([diagnosis.headline(), diagnosis.details(), advice]))
        terminal.console().show_cursor()
        terminal.complain(str(error))
        if process.is_srun_rank():
            srun_failure.end_other_tasks()
            time.sleep(2 * srun_failure.KEEP_STORE_SECONDS)
        for status in diagnosis.silent:
            status.handle.end()
        if watched := self._watched:  # last, since a rank that was woken in order to be ended may have written too
            watched.record_failure(error)


def _is_at_slow_work(status: Status) -> bool:
    """Work that cannot show its progress, such as building the data."""
    return not status.stack.waits_for_ranks and (status.steps_done is None or status.stack.is_in_a_slow_phase)

"""Acts some time after a stop signal, even while the main thread is in a collective and runs no handler."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trainkit.foundations.process import STOP_SIGNALS

_earlier_descriptors: list[int] = []
_END = 0


@contextmanager
def after_a_stop_signal(seconds: float, act: Callable[[], None]) -> Iterator[None]:
    """Call `act` from a thread, if the block goes on for that long after a signal that has a handler."""
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    has_ended = threading.Event()

    def watch() -> None:
        while os.read(reader, 1)[0] not in (_END, *STOP_SIGNALS):
            continue
        if not has_ended.wait(seconds):
            act()

    thread = threading.Thread(target=watch, name="stop-timer", daemon=True)
    thread.start()
    _earlier_descriptors.append(signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
    try:
        yield
    finally:
        signal.set_wakeup_fd(_earlier_descriptors.pop())
        has_ended.set()
        os.write(writer, bytes([_END]))
        thread.join()
        os.close(reader)
        os.close(writer)


def _stop_listening() -> None:
    """A signal to a loader worker is not one to the run."""
    if _earlier_descriptors:
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_stop_listening)

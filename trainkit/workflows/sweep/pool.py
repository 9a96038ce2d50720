"""Runs work in forked processes: isolated like new ones, without paying for the imports again.

The parent imports torch but never computes with it, nor touches CUDA; a fork could survive neither.
"""

import importlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.foundations import cores, files, process, terminal
from trainkit.foundations.errors import TrainingError
from trainkit.foundations.lazy import import_torch_compiler, importing_quickly
from trainkit.workflows.exits import exit_status_of

_TICK_SECONDS = 0.5


@dataclass(frozen=True)
class Work:
    name: str
    run: Callable[[], Any]
    output: Path
    """Takes what the process prints."""
    gpus: int = 1


def preload(configs: Iterable[Mapping[str, Any]]) -> None:
    from trainkit.workflows.report.pages import template

    modules = [
        "trainkit.assembly.blueprint",
        "torch.utils.tensorboard",
        "PIL.PngImagePlugin",
    ]
    needs = {"timm": "timm", "fpn": "timm", "torchvision": "torchvision"}
    modules += {needs[target] for config in configs if (target := str(config["model"].get("_target_"))) in needs}
    with importing_quickly():
        import_torch_compiler()
        for module in modules:
            importlib.import_module(module)
    template("run.html").environment.get_template("base.html")


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    count = _count_gpus()
    if count and names.startswith("MIG-"):  # CUDA shows a process only one of its MIG instances
        return names.split(",")
    return names.split(",")[:count] if names else [str(index) for index in range(count)]


def _count_gpus() -> int:
    """In a child: under MIG, counting starts CUDA, and no later fork could then use it."""
    import torch

    if not torch.backends.cuda.is_built():
        return 0
    context = multiprocessing.get_context("fork")
    answer, answering = context.Pipe(duplex=False)
    child = context.Process(target=lambda: answering.send(torch.cuda.device_count()))
    with answer, answering:
        with process.signals_held():
            child.start()
        child.join()
        if not answer.poll():
            raise TrainingError("CUDA crashed while counting the GPUs. Check the driver, or set trainer.device=cpu.")
        return answer.recv()


class Pool:
    def __init__(self, size: int, gpus: Sequence[str] = ()) -> None:
        self._size, self._gpus = size, gpus
        self._running: dict[int, tuple[Work, Any]] = {}
        self.stopped_by = 0
        """The signal that stopped the pool, if one did."""
        self._is_closed = False

    @property
    def running(self) -> list[str]:
        return [work.name for work, _ in self._running.values()]

    def run(self, works: Iterable[Work], tick: Callable[[], None] = lambda: None) -> Iterator[tuple[Work, int]]:
        """Yield each work as it ends, with its exit status; a negative one is the signal that killed it."""
        waiting = iter(works)
        with process.handling_signals(self.stop):
            try:
                while True:
                    with process.signals_held():
                        for slot in sorted(set(range(self._size)) - self._running.keys()):
                            if not self._is_closed and (upcoming := next(waiting, None)):
                                self._start(upcoming, slot)
                    if not self._running:
                        return
                    tick()
                    # A loader worker may hold the sentinel open, so the timeout also serves to notice an exit.
                    multiprocessing.connection.wait(
                        [child.sentinel for _, child in self._running.values()], _TICK_SECONDS
                    )
                    for slot, (work, child) in list(self._running.items()):
                        if multiprocessing.connection.wait([child.sentinel], 0):
                            child.join()
                        if child.exitcode is not None:
                            del self._running[slot]
                            _kill_group(child.pid)
                            yield work, child.exitcode
            finally:
                self.close()
                for _, child in self._running.values():
                    child.join()

    def stop(self, number: int) -> None:
        self.stopped_by = self.stopped_by or number
        self.close(number)

    def close(self, number: int = signal.SIGTERM) -> None:
        """Start nothing more, and ask what runs to save and leave."""
        self._is_closed = True
        for _, child in self._running.values():
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    def _start(self, work: Work, slot: int) -> None:
        gpus = [self._gpus[(slot * work.gpus + n) % len(self._gpus)] for n in range(min(work.gpus, len(self._gpus)))]
        files.write_text(work.output, "")  # a new file, in case a link has its name
        child = multiprocessing.get_context("fork").Process(
            target=_in_child, args=(work, gpus, self._size, os.getpid())
        )
        child.start()
        self._running[slot] = work, child


def _in_child(work: Work, gpus: list[str], at_once: int, parent: int) -> None:
    os.setsid()  # Ctrl-C must arrive once, from the parent: twice means "leave without saving"
    # SLURM sends submitit's warning to every process of the job. It is for the parent; ranks inherit this.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    with work.output.open("w") as output:
        for descriptor in 1, 2:
            os.dup2(output.fileno(), descriptor)
    terminal.start_afresh()
    process.exit_with_parent(parent)
    os.environ[cores.TRIALS_AT_ONCE] = str(at_once)
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, process.answered_signals())
        work.run()

    sys.exit(exit_status_of(run))


def _kill_group(leader: int) -> None:
    """Whatever a trial started and left behind."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def last_words(work: Work) -> str:
    """The error that a process ended with: trainkit's message, or a traceback's last line."""
    if not work.output.is_file():  # the folder has vanished
        return ""
    lines = work.output.read_text(errors="replace").strip().splitlines()
    starts = [n for n, line in enumerate(lines) if line.startswith(("Error: ", "Traceback (most"))]
    if not starts:
        return ""
    if lines[starts[-1]].startswith("Error: "):
        return "\n".join(lines[starts[-1] :]).removeprefix("Error: ")
    return next((line for line in lines[starts[-1] + 1 :] if not line.startswith(" ")), lines[-1])

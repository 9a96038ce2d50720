"""`trainer.processes=N`: starts torchrun's launcher, and holds what its ranks run."""

import logging
import os
import pickle
import signal
import sys
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from trainkit.foundations import files, import_path, process, streams, terminal
from trainkit.foundations.errors import TIME_LIMIT_STATUS, Interrupted, PeerFailed, TrainingError
from trainkit.workflows.exits import exit_status_of

T = TypeVar("T")
_RANK_SCRIPT = f"""
if __name__ == "__main__":
    from {__name__} import run_rank

    run_rank(*sys.argv[1:])
"""


def on_ranks(count: int, work: Callable[[], T]) -> T:
    """Run the picklable `work` in `count` new processes, and return rank 0's result."""
    from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    def forward(number: int) -> None:
        raise SignalException(f"got signal {number}", signal.Signals(number))

    elastic_log = logging.getLogger("torch.distributed.elastic")
    for name in [elastic_log.name, *logging.root.manager.loggerDict]:
        if name.startswith(elastic_log.name):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # the ranks report for themselves
    with tempfile.TemporaryDirectory(prefix="trainkit-") as scratch, process.handling_signals(forward):
        order = Path(scratch) / "work.pickle"
        script = Path(scratch) / "rank.py"  # with -m or -c, Python would search the working directory first
        with files.writing(order):
            order.write_bytes(pickle.dumps(work))
            script.write_text(import_path.as_script() + _RANK_SCRIPT)
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=count,
            run_id=uuid.uuid4().hex,
            rdzv_backend="c10d",
            rdzv_endpoint="127.0.0.1:0",
            local_addr="127.0.0.1",
            max_restarts=0,
            logs_specs=DefaultLogsSpecs(log_dir=scratch),
        )
        threads = os.environ.get("OMP_NUM_THREADS", str(max(1, process.cores() // count)))
        try:
            elastic_launch(config, sys.executable)(str(script), str(order), threads, str(os.getpid()))
        except SignalException as stop:
            raise Interrupted(128 + stop.sigval) from None
        except ChildFailedError as error:
            raise _failure({rank: failure.exitcode for rank, failure in error.failures.items()}) from None
        return pickle.loads(order.with_name("result.pickle").read_bytes())


def _failure(statuses: dict[int, int]) -> BaseException:
    """A negative status is a signal that the rank did not handle."""
    for rank, status in statuses.items():
        if status < 0 and -status not in process.STOP_SIGNALS:
            return TrainingError(f"Rank {rank} was killed by {signal.Signals(-status).name}. Was it out of memory?")
    status = min((128 - status if status < 0 else status for status in statuses.values()), key=lambda s: (s != 2, s))
    if status == TIME_LIMIT_STATUS or status > 128:
        return Interrupted(status)
    return PeerFailed(f"A rank ended with status {status}; its error is shown above.", 2 if status == 2 else 1)


def run_rank(order: str, threads: str, launcher: str) -> NoReturn:
    sys.exit(exit_status_of(lambda: _do_work(Path(order), threads, launcher)))


def _do_work(order: Path, threads: str, launcher: str) -> None:
    os.environ["OMP_NUM_THREADS"] = threads
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    process.exit_with_parent(int(launcher))
    prepare_process()
    result: Any = pickle.loads(order.read_bytes())()
    if process.rank() == 0:
        with files.atomic_path(order.with_name("result.pickle")) as temporary:
            temporary.write_bytes(pickle.dumps(result))


def prepare_process() -> None:
    """For a process that trainkit owns, before it imports torch."""
    streams.forgive_standard_streams()
    process.keep_ignoring_hangup()
    terminal.show_python_logging()
    if process.is_launched():
        # Otherwise each rank warns, from C++, that DDP found no unused parameter.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
        if "TORCHELASTIC_RUN_ID" in os.environ:
            process.exit_with_parent()

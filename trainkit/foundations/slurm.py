"""What SLURM says about this process and its job, and the little that trainkit asks of SLURM."""

import itertools
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch script, salloc's shell and the like
_COMMAND_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Task:
    """One of the several processes that one `srun` started."""

    step: str
    """As SLURM's commands name it: JOB.STEP."""
    nodes: list[str]
    """Rank 0 runs on the first."""
    rank: int
    world_size: int
    local_rank: int
    local_world_size: int

    def rank_variables(self) -> dict[str, str]:
        """What torchrun would have set."""
        return {
            "RANK": str(self.rank),
            "WORLD_SIZE": str(self.world_size),
            "LOCAL_RANK": str(self.local_rank),
            "LOCAL_WORLD_SIZE": str(self.local_world_size),
        }

    def first_address(self) -> str:
        """Where the other tasks reach rank 0."""
        if len(self.nodes) == 1:
            return "127.0.0.1"
        name = self.nodes[0]
        try:
            socket.getaddrinfo(name, None)
        except OSError:  # a node's name in SLURM need not be a host name
            return _show("node", name).get("NodeAddr", name)
        return name

    def cores(self) -> int:
        """Its share of those that the step was given on this node."""
        return max(1, int(os.environ.get("SLURM_CPUS_ON_NODE", 1)) // self.local_world_size)


def task() -> Task | None:
    """None outside srun, in a step of one task, in a batch script and at an interactive shell."""
    try:
        step = int(os.environ["SLURM_STEP_ID"])
        found = Task(
            step=f"{os.environ['SLURM_JOB_ID']}.{step}",
            nodes=expand_nodes(os.environ["SLURM_STEP_NODELIST"]),
            rank=int(os.environ["SLURM_PROCID"]),
            world_size=int(os.environ["SLURM_STEP_NUM_TASKS"]),
            local_rank=int(os.environ["SLURM_LOCALID"]),
            local_world_size=len(os.environ["SLURM_GTIDS"].split(",")),
        )
        if found.world_size == 1 or not 0 <= step < _FIRST_SPECIAL_STEP:
            return None
        return None if _was_typed_at_a_shell() or _is_inherited(found) else found
    except (KeyError, ValueError):
        return None


def _was_typed_at_a_shell() -> bool:
    """After `srun -n4 --pty bash`, only task 0 gets the command. Such a shell gives it a process group of its own."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        return os.getpgid(int(os.environ["SLURM_TASK_PID"])) != os.getpgrp()
    except OSError:
        return True


def _is_inherited(found: Task) -> bool:
    """A batch job that was submitted from within a step keeps that step's variables, which then do not fit its own."""
    if "SLURM_HET_SIZE" in os.environ:  # such a step spans several jobs
        return False
    counts = expand_counts(os.environ["SLURM_STEP_TASKS_PER_NODE"])
    job_nodes = expand_nodes(os.environ["SLURM_JOB_NODELIST"])
    return found.local_world_size not in counts or not set(found.nodes) <= set(job_nodes)


def expand_nodes(nodes: str) -> list[str]:
    """`n[01-02,7],gpu3` is n01, n02, n7 and gpu3."""
    names = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", nodes):
        pieces = re.split(r"\[([^\]]*)\]", pattern)  # text and ranges, in turn
        choices = [_expand_ranges(piece) if position % 2 else [piece] for position, piece in enumerate(pieces)]
        names += ["".join(choice) for choice in itertools.product(*choices)]
    return names


def _expand_ranges(ranges: str) -> list[str]:
    numbers = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        numbers += [str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1)]
    return numbers


def expand_counts(counts: str) -> list[int]:
    """`4(x2),1` is 4, 4 and 1."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    return [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]


def signal_step(step: str, number: signal.Signals) -> None:
    """To every process of the step, on every node."""
    _ask("scancel", f"--signal={number.name.removeprefix('SIG')}", step)


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def restart_count() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


class JobState(Enum):
    RUNNING = auto()
    REQUEUED = auto()
    """It is being stopped, and SLURM will start it again."""
    ENDED = auto()
    """It is being stopped for good, as after `scancel`."""
    UNKNOWN = auto()


def job_state() -> JobState:
    """A SIGTERM alone does not tell whether the job was cancelled or preempted."""
    own = job_id()
    facts = _show("job", own) if own else {}
    if "JobState" not in facts:
        return JobState.UNKNOWN
    if int(facts.get("Restarts", 0)) > restart_count():
        return JobState.REQUEUED
    return JobState.RUNNING if facts["JobState"] == "RUNNING" else JobState.ENDED


def _show(kind: str, name: str) -> dict[str, str]:
    """The id of an array's last job also names the whole array, so several records may come."""
    for record in _ask("scontrol", "--oneliner", "show", kind, name).splitlines():
        facts = dict(reversed(re.findall(r"(\w+)=(\S*)", record)))  # a comment or path may repeat a key
        if name in (facts.get("JobId"), facts.get("NodeName")):
            return facts
    return {}


def _ask(*command: str) -> str:
    """Empty if it fails: a container may lack SLURM's commands."""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_COMMAND_TIMEOUT_SECONDS
        )
        return done.stdout
    return ""

"""How srun's tasks agree on a port that is free, with no launcher to tell them one.

A port computed from the job's number may be taken, by another job or by anything else. So it only serves
to meet: rank 0 listens on the first free one of a few, says which step it belongs to, and hands out the
port that the system chose for the run.
"""

import hashlib
import os
import socket
import time
from contextlib import suppress

from trainkit.foundations import slurm
from trainkit.foundations.errors import TrainingError, listing

_MEETING_PORTS = range(20_000, 32_000)  # below those that Linux gives to outgoing connections
_PORTS_TRIED = 4
_PATIENCE_SECONDS = 600  # importing torch from a busy shared disk takes minutes
_REPLY_SECONDS = 2
_ADVICE = "Every task of srun must run trainkit. For a run in one task alone, set WORLD_SIZE=1."


def agree() -> None:
    """Set MASTER_PORT, if this is a task of srun and the user has not. Collective."""
    task = slurm.task()
    if task is None or "MASTER_PORT" in os.environ:
        return
    port = _hand_out(task) if task.rank == 0 else _fetch(task, os.environ["MASTER_ADDR"])
    os.environ["MASTER_PORT"] = str(port)


def meeting_ports(step: str) -> list[int]:
    digests = (hashlib.sha256(f"{step}/{attempt}".encode()).digest() for attempt in range(_PORTS_TRIED))
    return [_MEETING_PORTS[int.from_bytes(digest, "big") % len(_MEETING_PORTS)] for digest in digests]


def _greeting(task: slurm.Task) -> bytes:
    return f"trainkit {task.step} {slurm.restart_count()}\n".encode()


def _hand_out(task: slurm.Task) -> int:
    missing = set(range(1, task.world_size))
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with _listen_for(task) as listener, socket.socket() as reserved:
        reserved.bind(("", 0))
        port = reserved.getsockname()[1]
        listener.settimeout(_REPLY_SECONDS)
        while missing:
            if time.monotonic() > deadline:
                raise TrainingError(f"These tasks never joined the run: {listing(sorted(missing))}. {_ADVICE}")
            with suppress(OSError, ValueError), listener.accept()[0] as caller:  # it may be another job's task
                caller.settimeout(_REPLY_SECONDS)
                caller.sendall(_greeting(task))
                rank = int(_read_line(caller))
                caller.sendall(f"{port}\n".encode())
                missing.discard(rank)
    return port


def _listen_for(task: slurm.Task) -> socket.socket:
    ports = meeting_ports(task.step)
    host = "127.0.0.1" if os.environ["MASTER_ADDR"] == "127.0.0.1" else ""
    has_ipv6 = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    for port in ports:
        with suppress(OSError):
            return socket.create_server((host, port), family=family, backlog=task.world_size, dualstack_ipv6=has_ipv6)
    raise TrainingError(f"The ports {listing(ports)} are all in use. Submit the job again, or set MASTER_PORT.")


def _fetch(task: slurm.Task, address: str) -> int:
    ports = meeting_ports(task.step)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        for port in ports:
            with suppress(OSError, ValueError), socket.create_connection((address, port), _REPLY_SECONDS) as first:
                if _read_line(first) == _greeting(task):  # nothing is sent to a stranger
                    first.settimeout(_PATIENCE_SECONDS)
                    first.sendall(f"{task.rank}\n".encode())
                    return int(_read_line(first))
        time.sleep(0.1)
    raise TrainingError(
        f"Task {task.rank} found no task 0 at {address}, on the ports {listing(ports)}. {_ADVICE} "
        "If a firewall or another address is the cause, set MASTER_PORT or MASTER_ADDR."
    )


def _read_line(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as stream:
        return stream.readline(100)

"""Checks that look at the machine: its software, devices, memory, storage and network."""

import platform
import shutil
import socket
import statistics
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import torch
import torch.distributed as dist

from trainkit._version import __version__
from trainkit.engine import devices
from trainkit.foundations import files, process, terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.runs.claim import comes_to_hold
from trainkit.workflows.doctor.findings import Finding, Patient

_PACKAGES = ("torch", "torchvision", "timm", "numpy", "pillow", "hydra-core", "omegaconf")
_LEAST_SHARED_MEMORY = 500e6
_LEAST_FREE_DISK = 1e9
_MESSAGE_BYTES = 25 << 20  # that of a DDP bucket
_TIMED_ROUNDS = 3


def versions(patient: Patient) -> Finding:
    import torchvision  # noqa: F401 (it fails to import beside a torch that it was not built for)

    found = {"trainkit": __version__, "python": platform.python_version()}
    found |= {name: metadata.version(name) for name in _PACKAGES}
    if torch.cuda.is_available():
        found |= {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}
        found |= {"nccl": ".".join(map(str, torch.cuda.nccl.version()))} if dist.is_nccl_available() else {}
    return Finding(", ".join(f"{name} {version}" for name, version in found.items()), found)


def same_versions(patient: Patient) -> Finding:
    """Collective."""
    every = patient.group.gather(versions(patient).facts)
    for rank, theirs in enumerate(every):
        if differing := [name for name, version in every[0].items() if theirs.get(name) != version]:
            summary = f"ranks 0 and {rank} differ in {listing(differing)}"
            return Finding(summary, status="failed", advice="Install the same versions on every node.")
    hosts = list(dict.fromkeys(patient.group.gather(socket.gethostname())))
    summary = f"{patient.group.size} on {len(hosts)} node(s), with the same versions"
    return Finding(summary, {"ranks": patient.group.size, "nodes": len(hosts)})


def device(patient: Patient) -> Finding:
    chosen = devices.pick(patient.device)
    facts = {"device": devices.describe(chosen), "available": devices.available(), "cores": process.cores()}
    summary = f"{devices.describe(chosen)}, {process.cores()} cores, {platform.system()} {platform.machine()}"
    if chosen.type == "cuda":
        free, total = torch.cuda.mem_get_info(chosen)
        facts |= {"free_bytes": free, "total_bytes": total}
        summary += f"; {torch.cuda.device_count()} GPU(s), {terminal.size(free)} of {terminal.size(total)} free"
    elif patient.device == "auto" and Path("/dev/nvidiactl").exists() and not torch.cuda.is_available():
        advice = "Install a build of torch for this driver's CUDA version, and check CUDA_VISIBLE_DEVICES."
        return Finding(f"{summary}; there is an NVIDIA driver, but torch sees no GPU", facts, "warning", advice)
    return Finding(summary, facts)


def shared_memory(patient: Patient) -> Finding:
    """Loader workers pass their batches through it, and so does NCCL."""
    folder = Path("/dev/shm")
    if not folder.is_dir():
        return Finding("this system has no fixed limit")
    free = shutil.disk_usage(folder).free
    summary = f"{terminal.size(free)} free in {folder}"
    if free < _LEAST_SHARED_MEMORY:
        advice = "That leaves little room for loader workers. Start the container with --shm-size=8g."
        return Finding(summary, {"free_bytes": free}, "warning", advice)
    return Finding(summary, {"free_bytes": free})


def folder(patient: Patient) -> Finding:
    """Collective."""
    group = patient.group
    with scratch_folder(patient) as scratch:
        token = group.gather(uuid.uuid4().hex)[0]
        group.on_main(lambda: files.write_text(scratch / "token", token))
        sees = group.gather(comes_to_hold(scratch / "token", token))
        if not all(sees):
            advice = "Put run.root on storage that all nodes share, under the same path."
            summary = f"rank {sees.index(False)} cannot see what rank 0 writes to {patient.folder}"
            return Finding(summary, status="failed", advice=advice)
        lock = files.try_lock(scratch / "token") if group.rank == 0 else None
        group.gather(None)
        lock = lock or files.try_lock(scratch / "token")
        holders = sum(group.gather(lock is not None))
        if lock:
            lock.close()
        free = shutil.disk_usage(scratch).free

    facts = {"path": str(patient.folder), "free_bytes": free}
    summary = f"{patient.folder} can be written, {'all ranks see it, ' * (group.size > 1)}{terminal.size(free)} free"
    if holders > 1:
        advice = "Two runs in one folder would not notice each other. Give each its own run.dir, or mount with locks."
        return Finding(f"{summary}, but its locks do not hold", facts, "warning", advice)
    if free < _LEAST_FREE_DISK:
        return Finding(summary, facts, "warning", "Checkpoints may not fit. Make room, or set another run.root.")
    return Finding(summary, facts)


@contextmanager
def scratch_folder(patient: Patient) -> Iterator[Path]:
    """On the storage where runs would go. Rank 0 makes and removes it. Collective."""

    def make() -> Path:
        existing = next(path for path in (patient.folder, *patient.folder.parents) if path.exists())
        try:
            return Path(tempfile.mkdtemp(prefix=".trainkit-doctor-", dir=existing))
        except OSError as error:
            raise UsageError(f"cannot write to {existing}: {error.strerror}") from None

    scratch = patient.group.on_main(make)
    try:
        yield scratch
        patient.group.gather(None)
    finally:
        if patient.group.rank == 0:
            shutil.rmtree(scratch, ignore_errors=True)


def all_reduce(patient: Patient) -> Finding:
    """Collective."""
    group = patient.group
    chosen = devices.pick(patient.device)
    seconds = []
    is_right = True
    for _ in range(1 + _TIMED_ROUNDS):  # the first one sets up the connections
        message = torch.full((_MESSAGE_BYTES // 4,), group.rank + 1.0, device=chosen)
        message[0].item()
        group.gather(None)
        start = time.perf_counter()
        group.all_reduce_sum(message)[0].item()
        seconds.append(time.perf_counter() - start)
        is_right &= bool((message == group.size * (group.size + 1) / 2).all())
    if not all(group.gather(is_right)):
        advice = "Do not train on these devices together. Try NCCL_P2P_DISABLE=1, and check the BIOS's IOMMU and ACS."
        return Finding("the sums are wrong", status="failed", advice=advice)
    usual = statistics.median(seconds[1:])
    backend = "NCCL" if chosen.type == "cuda" else "gloo"
    speed = _MESSAGE_BYTES / usual
    summary = f"{terminal.size(_MESSAGE_BYTES)} in {1000 * usual:.1f} ms ({speed / 1e9:.2f} GB/s), over {backend}"
    return Finding(summary, {"backend": backend, "bytes_per_second": round(speed)})

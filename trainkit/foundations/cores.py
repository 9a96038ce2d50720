"""How many cores a rank really has. `os.cpu_count` knows neither the job's limits nor who shares them."""

import os
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainkit.foundations.group import Group

TRIALS_AT_ONCE = "TRAINKIT_TRIALS_AT_ONCE"
"""The variable by which a sweep tells a trial, and its ranks, how many trials run side by side."""
_PROC = Path("/proc")

Limits = dict[object, float]
"""Numbers of cores, each under a name that is the same for the processes which share it."""


def machine() -> str:
    """The same for processes under one kernel, even if each has a container and a host name of its own."""
    with suppress(OSError):
        return (_PROC / "sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()


def shares(group: "Group") -> list[float]:
    """For each rank, the cores that are left to it when every limit is divided among its ranks. Collective."""
    here = machine()
    everyone = group.gather({(here, name): cores for name, cores in _limits().items()})
    sharing = Counter(name for limits in everyone for name in limits)
    return [min(cores / sharing[name] for name, cores in limits.items()) for limits in everyone]


def trials_at_once() -> int:
    return _count_in(TRIALS_AT_ONCE) or 1


def _limits() -> Limits:
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = frozenset(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))
    return {allowed: len(allowed), **_of_slurm(), **_of_cgroups()}


def _of_slurm() -> Limits:
    """Many clusters grant cores without confining the job to them."""
    limits: Limits = {}
    on_node = _count_in("SLURM_CPUS_ON_NODE")
    per_task = _count_in("SLURM_CPUS_PER_TASK")
    if on_node:
        limits["slurm job"] = on_node
    is_batch_script = on_node and "SLURM_STEP_ID" not in os.environ  # which has the cores of all the node's tasks
    if per_task and not is_batch_script:
        limits["slurm task", os.environ.get("SLURM_PROCID")] = per_task
    return limits


def _of_cgroups() -> Limits:
    """Quotas of CPU time, as `docker --cpus` and Kubernetes set them."""
    limits: Limits = {}
    with suppress(OSError, ValueError):  # not Linux
        for folder in _cgroup_folders():
            if quota := _quota_in(folder):
                limits["cgroup", folder.stat().st_ino] = quota  # in a container, every cgroup has the same path
    return limits


def _cgroup_folders() -> Iterator[Path]:
    """This process's cgroups for the CPU, and those above them, whose quotas hold as well."""
    own = {}
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (_PROC / "self/mountinfo").read_text(errors="replace").splitlines():
        place, _, details = line.partition(" - ")
        kind = details.partition(" ")[0]
        if kind in own:
            top, mount_point = place.split(" ")[3:5]
            inside = own[kind].relative_to(top) if own[kind].is_relative_to(top) else PurePosixPath()
            yield from (Path(mount_point, path) for path in (inside, *inside.parents))


def _quota_in(folder: Path) -> float | None:
    version_2, version_1 = ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    for names in version_2, version_1:
        with suppress(OSError):
            quota, period = (word for name in names for word in (folder / name).read_text().split())
            return int(quota) / int(period) if quota.isdecimal() else None  # no limit is "max" or -1
    return None


def _count_in(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None

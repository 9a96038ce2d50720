"""Which checks the doctor makes, and on which processes."""

import functools
import os
from pathlib import Path

import torch

from trainkit.engine import devices
from trainkit.foundations.errors import TrainkitError
from trainkit.workflows import launch, ranks
from trainkit.workflows.doctor import machine, training
from trainkit.workflows.doctor.chart import Chart
from trainkit.workflows.doctor.findings import Check, Finding, Patient

_TRAINING = "Run `trainkit train` to see the whole error. Check the driver, and the build of torch."
_NETWORK = (
    "Name the network interface in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME, and let the nodes reach each other "
    "on any port. NCCL_DEBUG=INFO shows more."
)

_OF_A_MACHINE = (
    Check(
        "versions", machine.versions, "Install a torch and a torchvision that were released together.", is_vital=True
    ),
    Check(
        "device",
        machine.device,
        "Check the driver and CUDA_VISIBLE_DEVICES, or give trainer.device=cpu.",
        is_vital=True,
    ),
    Check("shared memory", machine.shared_memory, "Mount /dev/shm, or set data.workers=0."),
    Check("folder", machine.folder, "Give a run.root that can be written.", is_collective=True),
    Check("precisions", training.precisions, f"Use trainer.precision=fp32. {_TRAINING}"),
    Check("device against CPU", training.against_the_cpu, _TRAINING),
    Check("resume", training.resume, f"Loader workers need shared memory. {_TRAINING}"),
)
_OF_RANKS = (
    Check("ranks", machine.same_versions, _NETWORK, is_collective=True),
    Check("all-reduce", machine.all_reduce, _NETWORK, is_collective=True, is_vital=True),
    Check("all ranks against one", training.all_ranks_against_one, _NETWORK, is_collective=True),
    Check("resume on all ranks", training.resume_on_all_ranks, _NETWORK, is_collective=True),
)


def examine(device: str, folder: Path, processes: int | None, as_json: bool) -> int:
    """Returns the exit status. `processes` is None to choose: every GPU, or else two on the CPU."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic runs need it before cuBLAS starts
    chart = Chart(as_json)
    with chart.guarding("ranks", _NETWORK):
        patient = Patient(device, folder, ranks.join())
    is_alone = patient.group.size == 1
    chart.run(_OF_A_MACHINE, patient)
    if chart.is_ok and not is_alone:
        chart.run(_OF_RANKS, patient)
    elif chart.is_ok and processes != 1:
        _examine_own_ranks(chart, patient, processes)
    return chart.close()


def _examine_own_ranks(chart: Chart, patient: Patient, processes: int | None) -> None:
    uses_gpus = devices.pick(patient.device).type == "cuda" and ":" not in patient.device
    gpus = torch.cuda.device_count() if uses_gpus else 0
    count = processes or max(gpus, 2)
    work = functools.partial(_on_a_rank, "cuda" if gpus >= count else "cpu", patient.folder)
    try:
        rows = launch.on_ranks(count, work)
    except TrainkitError as error:
        chart.add("ranks", Finding(str(error), status="failed", advice=_NETWORK))
        return
    for name, finding in rows:
        chart.add(name, finding)


def _on_a_rank(device: str, folder: Path) -> list[tuple[str, Finding]]:
    chart = Chart(as_json=False, is_quiet=True)
    with chart.guarding("ranks", _NETWORK):
        patient = Patient(device, folder, ranks.join())
    chart.run(_OF_RANKS, patient)
    return chart.rows

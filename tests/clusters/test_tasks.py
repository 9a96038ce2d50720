"""What a process makes of srun's variables, on clusters larger than the tests can start."""

import os
import socket
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from tests.support import Process, cli
from trainkit import TrainingError, UsageError
from trainkit.engine import devices
from trainkit.foundations import process, slurm, srun_port
from trainkit.foundations.group import Group
from trainkit.workflows.sweep import pool


def variables(rank, nodes="n01", counts="2", neighbours=(0, 1), job="41"):
    return {
        "SLURM_JOB_ID": job,
        "SLURM_JOB_NODELIST": nodes,
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NODELIST": nodes,
        "SLURM_STEP_NUM_TASKS": str(sum(slurm.expand_counts(counts))),
        "SLURM_STEP_TASKS_PER_NODE": counts,
        "SLURM_PROCID": str(rank),
        "SLURM_LOCALID": str(neighbours.index(rank)),
        "SLURM_GTIDS": ",".join(map(str, neighbours)),
    }


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.mark.parametrize(
    ("nodes", "names"),
    [
        ("gpu-a.site", "gpu-a.site"),
        ("n[01-03,7]", "n01 n02 n03 n7"),
        ("big3,n[099-100],m[1,3]-ib", "big3 n099 n100 m1-ib m3-ib"),
        ("r[1-2]n[8-10]", "r1n8 r1n9 r1n10 r2n8 r2n9 r2n10"),
    ],
)
def test_node_lists(nodes, names):
    assert slurm.expand_nodes(nodes) == names.split()


def test_a_task_on_unequal_nodes_gets_torchruns_variables():
    os.environ.update(variables(13, "n[01-03,7]", "4(x3),2", neighbours=(12, 13)))
    with mock.patch("socket.getaddrinfo"):
        assert (process.rank(), process.local_rank(), process.world_size()) == (13, 1, 14)
    assert (os.environ["LOCAL_WORLD_SIZE"], os.environ["MASTER_ADDR"]) == ("2", "n01")


def test_the_users_own_variables_are_kept():
    os.environ.update(variables(1), RANK="1", WORLD_SIZE="2", MASTER_ADDR="head", MASTER_PORT="1234")
    assert process.is_srun_rank()
    srun_port.agree()
    names = "MASTER_ADDR", "MASTER_PORT", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
    assert [os.environ[name] for name in names] == ["head", "1234", "1", "2"]


def test_two_steps_that_meet_on_the_same_ports_get_a_port_each():
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            ports = [server.getsockname()[1] for server in (stranger, one, other)]
        script = "import os; from trainkit.foundations import process, srun_port\n"
        script += f"srun_port.meeting_ports = lambda step: {ports}\n"
        script += "process.is_launched(); srun_port.agree(); print(os.environ['MASTER_PORT'])"
        places = [(rank, job) for rank in (0, 1) for job in ("41", "42")]
        tasks = [Process(sys.executable, "-c", script, env=variables(rank, job=job)) for rank, job in places]
        agreed = [int(task.ends_with(0).stdout) for task in tasks]
    assert agreed[:2] == agreed[2:] and agreed[0] != agreed[1]


def test_a_task_that_never_comes_is_named(monkeypatch):
    os.environ.update(variables(0))
    monkeypatch.setattr(srun_port, "_PATIENCE_SECONDS", 0)
    assert process.is_launched()
    with pytest.raises(TrainingError, match=r"never joined the run: 1\. .*WORLD_SIZE=1"):
        srun_port.agree()


@pytest.mark.parametrize(("visible", "picked"), [(1, "cuda:0"), (2, "cuda:1")])
def test_a_task_takes_the_only_gpu_that_it_sees(monkeypatch, visible, picked):
    os.environ.update(variables(1))
    monkeypatch.setattr(devices, "available", lambda: [*(f"cuda:{index}" for index in range(visible)), "cpu"])
    with mock.patch("torch.cuda.set_device") as set_device:
        assert devices.pick("auto") == torch.device(picked)
    set_device.assert_called_once_with(torch.device(picked))


def test_tasks_with_the_same_gpu_are_refused(monkeypatch):
    os.environ.update(variables(0))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="GPU-a"))
    group = Group()
    group.gather = lambda own: [own, (own[0], "GPU-b")]
    devices.refuse_shared_gpu(torch.device("cuda:0"), group)
    group.gather = lambda own: [own, (own[0], "GPU-b"), own]
    with pytest.raises(UsageError, match="Tasks 0 and 2 have the same GPU"):
        devices.refuse_shared_gpu(torch.device("cuda:0"), group)


@pytest.mark.parametrize(
    ("visible", "count", "found"),
    [(None, 2, ["0", "1"]), ("3,5,99", 2, ["3", "5"]), ("MIG-a,MIG-b", 1, ["MIG-a", "MIG-b"]), ("", 0, [])],
)
def test_a_sweep_counts_gpus_without_starting_cuda(monkeypatch, visible, count, found):
    counted_in = []
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if visible is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: counted_in.append(os.getpid()) or count)
    assert pool.visible_gpus() == found and not counted_in


def test_submitit_jobs_of_several_tasks_are_refused():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    with pytest.raises(UsageError, match=r"trainer\.processes=N"):
        cli("train", "-m", "hydra/launcher=submitit_local", "hydra.launcher.tasks_per_node=2", "seed=0,1")

"""Two nodes in network namespaces, which reach each other only over their cable."""

import time
from pathlib import Path

import pytest

from tests.clusters.jobs import RUN, held, hold_at, resumed_steps, write_sbatch_script
from tests.clusters.network import two_machines
from tests.clusters.slurm import running_slurm
from tests.support import assert_same_run


@pytest.fixture
def slurm():
    with two_machines() as machines, running_slurm(machines) as cluster:
        yield cluster


def runs_again(slurm, job):
    """SLURM may round the time of booting anew and take the node down a second time, so each call resumes it."""
    slurm.run("scontrol", "update", "NodeName=n02", "State=resume", check=False)
    return slurm.job(job)["JobState"] not in ("PENDING", "COMPLETING")


@pytest.mark.timeout(600)
def test_two_nodes_train_one_run_and_survive_a_restart_of_one(slurm, unbroken):
    overrides = [*RUN, "checkpoint.every=4steps", *hold_at(10)]
    job = slurm.submit("--nodes=2", "--ntasks-per-node=1", write_sbatch_script(), *overrides)
    slurm.until(lambda: held(10) and Path("runs/digits-mlp/checkpoints/step-00000008.pt").exists())
    assert slurm.job(job)["NodeList"] == "n[01-02]"

    second = slurm.machines["n02"]
    second.power_off()
    time.sleep(2)  # SLURM knows a restart by the time of booting, in whole seconds
    second.power_on()
    slurm.start_node("n02", "-b")  # as after a reboot
    slurm.until(lambda: slurm.job(job)["Restarts"] == "1")
    slurm.until(lambda: runs_again(slurm, job))

    assert slurm.ended(job) == ("COMPLETED", 0, 1)
    assert [path.name for path in Path("runs").iterdir()] == ["digits-mlp"]
    assert resumed_steps("runs/digits-mlp") == [8]
    assert_same_run("runs/digits-mlp", unbroken)

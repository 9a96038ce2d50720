"""A real SLURM of one node."""

import json
import os
import pty
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.clusters.jobs import RUN, documented, held, hold_at, resumed_steps, write_sbatch_script
from tests.clusters.slurm import running_slurm
from tests.hangs.test_watchdog import RUN as HANGING
from tests.hangs.test_watchdog import trouble
from tests.support import assert_same_run, load, summary, torchrun

pytestmark = pytest.mark.timeout(600)
PLACE = """\
from trainkit.foundations import process
print(f"rank {process.rank()} of {process.world_size()}.")
"""


@pytest.fixture(scope="module")
def cluster():
    with running_slurm() as cluster:
        yield cluster


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.cancel_all()


def runs():
    return sorted(path.name for path in Path("runs").iterdir())


def test_two_tasks_train_one_run_and_evaluate_it(slurm, unbroken):
    process = slurm.start("srun", "-n2", "trainkit", "train", *RUN).ends_with(0)
    assert process.stdout.count("2 processes ·") == 1 and not process.stderr
    assert runs() == ["digits-mlp"]
    assert_same_run("runs/digits-mlp", unbroken)

    process = slurm.start("srun", "-n2", "trainkit", "eval", "runs/digits-mlp", "--json").ends_with(0)
    assert json.loads(process.stdout)["val/accuracy"] == summary(unbroken)["best"]["value"]

    alone = slurm.run("srun", "-n2", "trainkit", "compare", "runs")
    assert alone.count("val/accuracy") == 2 * slurm.run("trainkit", "compare", "runs").count("val/accuracy") > 0


def test_a_script_that_builds_a_trainer_runs_on_the_tasks(slurm):
    script = "import trainkit; from tests import toys\n"
    script += "trainer = trainkit.Trainer(toys.net(), trainkit.Data(toys.points()), steps=2)\n"
    script += "trainer.fit(); print(f'rank {trainer.rank} of {trainer.world_size}')"
    output = slurm.run("srun", "-n2", "python", "-c", script)
    assert "rank 0 of 2" in output and "rank 1 of 2" in output and len(runs()) == 1


def test_a_frozen_task_is_named_and_ends_the_step(slurm):
    process = slurm.start("srun", "-n2", "trainkit", *HANGING, trouble("stop_answering")).ends_with(1)
    assert "Rank 1 has not answered" in process.stderr
    assert summary("run")["status"] == "failed"


def test_the_doctor_examines_the_tasks_together(slurm):
    report = json.loads(slurm.start("srun", "-n2", "trainkit", "doctor", "--json").ends_with(0).stdout)
    assert report["ok"] and report["checks"][-1]["name"] == "resume on all ranks"


def test_which_processes_are_ranks(slurm):
    Path("place.py").write_text(PLACE)

    def places(*command):
        return sorted(slurm.run(*command).splitlines())

    alone = "rank 0 of 1."
    assert places("srun", "-n2", "python", "place.py") == ["rank 0 of 2.", "rank 1 of 2."]
    assert places("srun", "-n1", "python", "place.py") == [alone]
    assert places("env", "WORLD_SIZE=1", "srun", "-n2", "python", "place.py") == [alone, alone]
    assert places("salloc", "-n4", "python", "place.py") == [alone]
    assert places("salloc", "-n4", "srun", "-n1", "python", "place.py") == [alone]

    # A job that is submitted from a step inherits that step's variables.
    submit = "sbatch --parsable -n2 --output=batch.out --wrap 'python place.py'"
    for command in [submit, f'srun -n2 bash -c "[ \\$SLURM_PROCID = 1 ] || {submit}"']:
        assert slurm.ended(slurm.run("bash", "-c", command).strip()) == ("COMPLETED", 0, 0)
        assert Path("batch.out").read_text().splitlines() == [alone]


def test_a_command_at_an_interactive_shell_is_alone(slurm):
    Path("place.py").write_text(PLACE)
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb") as screen:
        shell = ["srun", "-n2", "--pty", "bash", "--norc"]
        session = subprocess.Popen(shell, env=os.environ | slurm.env, stdin=screen, stdout=screen, stderr=screen)
        try:
            keys.write(b"python place.py > alone; srun --overlap -n2 python place.py > nested < /dev/null; exit\n")
            assert session.wait(120) == 0
        finally:
            session.kill()
    assert Path("alone").read_text() == "rank 0 of 1.\n"
    assert sorted(Path("nested").read_text().splitlines()) == ["rank 0 of 2.", "rank 1 of 2."]


def test_tasks_with_different_commands_are_runs_of_their_own(slurm):
    slurm.start("srun", "-n2", "bash", "-c", "trainkit train model=mlp trainer.steps=2 seed=$SLURM_PROCID").ends_with(0)
    checkpoints = [load(Path("runs", name), "checkpoints/last.pt") for name in runs()]
    assert sorted((one["seed"], one["processes"]) for one in checkpoints) == [(0, 1), (1, 1)]


def test_torchrun_under_srun_has_the_ranks(slurm, unbroken):
    agent = [*torchrun(1, "--nnodes=2", "--node-rank=$SLURM_PROCID"), "-m", "trainkit", "train"]
    slurm.start("srun", "-n2", "bash", "-c", f"{' '.join(agent)} {shlex.join(RUN)}").ends_with(0)
    assert runs() == ["digits-mlp"]
    assert_same_run("runs/digits-mlp", unbroken)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("$([ $SLURM_PROCID = 0 ] || echo sed=1)", "Unknown key sed"),  # while task 0 waits for task 1
        ("trainer.processes=4", "but srun started 2"),
    ],
)
def test_a_mistake_ends_the_step(slurm, override, message):
    process = slurm.start("srun", "-n2", "bash", "-c", f"exec trainkit train {override}").ends_with(2)
    assert message in process.stderr and not Path("runs").exists()


def test_a_failure_ends_the_job_though_a_rank_is_frozen(slurm):
    freeze = ["+hooks.freeze._target_=tests.clusters.jobs.Freeze", "+hooks.freeze.crash=true"]
    job = slurm.submit("-n2", write_sbatch_script(), *RUN, *freeze)
    assert slurm.ended(job) == ("FAILED", 1, 0)
    assert Path(f"slurm-{job}.out").read_text().count("RuntimeError: the mishap") == 1
    assert summary("runs/digits-mlp")["status"] == "failed"


def test_the_documented_script_survives_its_time_limit_and_preemption(slurm, unbroken):
    job = slurm.submit("-n2", "--time=60", write_sbatch_script(), *RUN, *hold_at(3, 10, 25))

    def reach(step):
        slurm.until(lambda: held(step))

    def preempt(command):
        assert slurm.ended(slurm.submit("--partition=urgent", "--exclusive", f"--wrap={command}"))[0] == "COMPLETED"

    reach(3)
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=2")  # SLURM then sends the warning by itself
    slurm.until(lambda: slurm.job(job)["Restarts"] == "1")
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    reach(10)
    preempt(f"scontrol update JobId={job} Partition=graceful")
    reach(25)
    preempt("true")  # with a grace time, only the tasks are signalled, and the script must requeue the job
    assert slurm.ended(job) == ("COMPLETED", 0, 3)
    assert runs() == ["digits-mlp"] and resumed_steps("runs/digits-mlp") == [3, 10, 25]
    assert_same_run("runs/digits-mlp", unbroken)


def test_of_two_sweeps_in_an_array_one_is_cancelled_and_one_requeued(slurm, unbroken):
    array = slurm.submit("-n2", "--array=0-1", write_sbatch_script(), "-m", *RUN, *hold_at(3))
    slurm.until(lambda: len(held(3)) == 2)
    trials = {(trial / "held-3").read_text(): trial for trial in held(3)}
    requeued = trials.pop(array)  # the last job has the array's own id
    ((first, cancelled),) = trials.items()
    slurm.run("scancel", f"{array}_0")
    slurm.run("scancel", "--signal=USR1", f"{array}_1")

    assert slurm.ended(f"{array}_1") == ("COMPLETED", 0, 1)
    assert slurm.ended(first)[::2] == ("CANCELLED", 0)
    assert runs() == ["digits-mlp-sweep", "digits-mlp-sweep-2"] and resumed_steps(requeued) == [3]
    assert_same_run(requeued, unbroken)
    assert (summary(cancelled)["status"], load(cancelled, "checkpoints/last.pt")["step"]) == ("interrupted", 3)


def test_the_documented_submitit_command_requeues_but_not_after_scancel(slurm, unbroken):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    command = documented("how-to/sweeps.md", "sh", "submitit_slurm").replace("\\\n", "")
    here = {"hydra.launcher.gpus_per_node": "null", "trainer.processes": "2", "seed": "0,1", "run.dir": "sweep"}
    words = [f"{key}={here[key]}" if (key := word.partition("=")[0]) in here else word for word in command.split()]
    sweep = slurm.start(*words, *RUN, *hold_at(3, 10))
    sweep.until(lambda: len(held(3)) == 2, timeout=300)
    (continued,), (cancelled,) = (list(Path("sweep").glob(f"*_seed-{seed}")) for seed in (0, 1))
    array = (cancelled / "held-3").read_text()  # the last job has the array's own id
    job = f"{array}_0"
    slurm.run("scancel", f"{array}_1")
    slurm.run("scancel", "--signal=USR2", job)  # as SLURM warns of the time limit
    slurm.until(lambda: held(10))
    slurm.submit("--partition=urgent", "--exclusive", "--wrap=true")

    assert slurm.ended(job) == ("COMPLETED", 0, 2)
    assert slurm.ended(f"{array}_1")[::2] == ("CANCELLED", 0)
    assert f"{cancelled.name} was cancelled" in sweep.ends_with(1).stderr
    assert resumed_steps(continued) == [3, 10]
    assert_same_run(continued, unbroken)
    assert (summary(cancelled)["status"], load(cancelled, "checkpoints/last.pt")["step"]) == ("interrupted", 3)

"""`data.workers=auto`, and the cores that it counts."""

import multiprocessing
import os
import re
from pathlib import Path

import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

from tests import toys
from tests.support import QUIET, assert_same, assert_same_run, command, load, make_photos, train
from trainkit import Data, Interrupted, Trainer, UsageError
from trainkit.data import workers
from trainkit.data.workers import automatic_count
from trainkit.foundations import cores
from trainkit.foundations.group import Group

CPU, GPU = torch.device("cpu"), torch.device("cuda")


class Machine:
    def __init__(self, monkeypatch):
        self._patch = monkeypatch
        monkeypatch.setattr(cores, "_PROC", Path("proc").absolute())
        monkeypatch.setattr(workers, "_SHARED_MEMORY", Path("unlimited"))
        for name in [name for name in os.environ if name.startswith("SLURM_")]:
            monkeypatch.delenv(name)
        self.set(range(64))

    def set(self, affinity=None, **variables):
        if affinity is not None:
            self._patch.setattr(os, "sched_getaffinity", lambda _: set(affinity), raising=False)
        for name, value in variables.items():
            self._patch.setenv(name, str(value))

    def write(self, files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text + "\n")

    def shares(self, count, become=lambda rank: None):
        """As `count` ranks would find them."""
        sent = []

        class Ranks(Group):
            def gather(self, value):
                sent.append(value)
                return sent

        for rank in range(count):
            become(rank)
            found = cores.shares(Ranks())
        return found


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def mount(kind, top="/", folder="cgroup"):
    return f"35 24 0:30 {top} {Path(folder).absolute()} rw,nosuid shared:9 - {kind} cgroup rw"


@pytest.mark.parametrize(
    ("own", "top", "quotas", "expected"),
    [
        ("0::/", "/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", "/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/app", "/", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "max 100000"}, 4),
        ("0::/pod/app", "/", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "300000 100000"}, 3),
        ("0::/", "/", {"cpu.max": "nonsense"}, 64),
        ("4:cpu,cpuacct:/job\n3:cpuset:/", "/", {"job/cpu.cfs_quota_us": "600", "job/cpu.cfs_period_us": "100"}, 6),
        ("4:cpu,cpuacct:/docker/1", "/docker/1", {"cpu.cfs_quota_us": "200", "cpu.cfs_period_us": "100"}, 2),
        ("4:cpu:/", "/", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cgroups_quota_is_shared_by_its_ranks(machine, own, top, quotas, expected):
    kind = "cgroup2" if own.startswith("0::") else "cgroup"
    machine.write({"proc/self/cgroup": own, "proc/self/mountinfo": mount(kind, top)})
    machine.write({f"cgroup/{name}": text for name, text in quotas.items()})
    assert machine.shares(1) == [expected]
    assert machine.shares(2) == [expected / 2] * 2


def test_ranks_divide_only_the_cores_that_they_have_in_common(machine):
    assert machine.shares(4) == [16] * 4
    assert machine.shares(3, lambda rank: machine.set(range(8) if rank else range(8, 14))) == [6, 4, 4]
    assert machine.shares(4, lambda rank: machine.write({"proc/sys/kernel/random/boot_id": str(rank // 2)})) == [4] * 4


def test_slurms_cpus_are_those_of_a_task(machine):
    machine.set(SLURM_CPUS_PER_TASK=6, SLURM_CPUS_ON_NODE=12, SLURM_PROCID=0)
    assert machine.shares(2) == [6, 6]  # started by the batch script
    machine.set(SLURM_STEP_ID=0)
    assert machine.shares(2) == [3, 3]  # by torchrun, in one task
    assert machine.shares(2, lambda rank: machine.set(SLURM_PROCID=rank)) == [6, 6]  # by srun


def test_training_and_other_trials_keep_their_cores(machine):
    assert automatic_count(GPU, None, Group()) == 16
    machine.set(range(12))
    assert automatic_count(GPU, 8, Group()) == 11
    assert automatic_count(CPU, 8, Group()) == 4
    assert automatic_count(CPU, 16, Group()) == 0
    assert automatic_count(CPU, None, Group()) == 0
    machine.set(**{cores.TRIALS_AT_ONCE: 3})
    assert automatic_count(GPU, None, Group()) == 3


def test_there_are_no_more_than_shared_memory_holds_and_none_without_fork(machine, monkeypatch):
    for free, expected in (64e6, 0), (1e9, 4):
        monkeypatch.setattr(workers, "_free_shared_memory", lambda free=free: free)
        assert automatic_count(GPU, None, Group()) == expected
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
    assert automatic_count(GPU, None, Group()) == 0


@pytest.fixture
def started(monkeypatch):
    """The number of workers in each set that has been asked for batches."""
    counts, begin = {}, workers.Workers.__iter__

    def noting(self):
        counts[self] = self._loader.num_workers
        return begin(self)

    monkeypatch.setattr(workers.Workers, "__iter__", noting)
    return counts.values()


def test_data_in_memory_gets_no_workers(machine, capsys):
    machine.set(range(3))
    points = toys.points()
    data = Data(ConcatDataset([points, Subset(points, [0])]), toys.Noisy(), points, workers="auto")
    loaders = Trainer(toys.net(), data, steps=1, threads=1, device="cpu").loaders
    assert {name: loader.worker_count for name, loader in loaders.items()} == {"train": 0, "val": 2, "test": 0}
    train("model=mlp", "trainer.steps=1", "data.workers=auto")
    assert "· 0 workers" in capsys.readouterr().out


def test_the_number_is_shown_and_changes_no_result(machine, started, capsys):
    machine.set(range(3))
    common = ["data=folder", f"data.root={make_photos('photos')}", "data.image_size=16", "data.batch_size=8"]
    common += ["trainer.epochs=3", "trainer.threads=1"]
    automatic = train(*common)
    assert list(started) == [2]  # validation is too short to gain by any
    assert "· 2 workers" in capsys.readouterr().out
    assert_same_run(automatic, train(*common, "data.workers=0"))
    with pytest.raises(UsageError, match=r"data\.workers must be a whole number, at least 0, or auto, not 'all'"):
        train(*common, "data.workers=all")


def test_features_are_read_by_workers_only_when_they_are_missing(machine, started):
    machine.set(range(3))
    common = ["experiment=probe", f"data.root={make_photos('photos', count=45)}", "data.image_size=16", "model=mlp"]
    common += ["trainer.steps=2", "trainer.threads=1", "data.cache_dir=cache"]
    first = train(*common)
    assert list(started) == [2] and not multiprocessing.active_children()
    train(*common)
    assert_same_run(first, train(*common, "data.workers=0", "data.cache=false"))
    assert list(started) == [2]


@pytest.mark.parametrize(("cores_before", "cores_after"), [(3, 1), (1, 3)])
def test_a_stream_resumes_exactly_on_another_machine(machine, cores_before, cores_after):
    def trainer(run, workers):
        torch.manual_seed(0)
        data = Data(toys.ResumableCounting(), batch_size=8, workers=workers)
        hooks = {**QUIET, "mishap": toys.Mishap(step=7)}
        return Trainer(toys.net(), data, hooks=hooks, run_dir=run, steps=12, threads=1, device="cpu")

    trainer("unbroken", 0).fit()
    machine.set(range(cores_before))
    toys.arm()
    with pytest.raises(Interrupted):
        trainer("run", "auto").fit()
    machine.set(range(cores_after))
    resumed = trainer("run", "auto")
    resumed.fit()
    assert resumed.loaders["train"].worker_count == cores_before - 1
    assert_same(load("run")["model"], load("unbroken")["model"])


def test_a_stream_that_shards_itself_needs_a_number():
    data = Data(toys.Counting(shards_itself=True), self_sharded=True, workers="auto")
    with pytest.raises(UsageError, match=r"Set data\.workers to a number"):
        Trainer(toys.net(), data, hooks=QUIET, steps=1).fit()


def test_parallel_trials_share_the_cores():
    Path("six_cores.py").write_text("from trainkit.foundations import cores\ncores._limits = lambda: {'all': 6}\n")
    data = ["data=folder", f"data.root={make_photos('photos')}", "data.image_size=16", "data.workers=auto"]
    machinery = ["imports=[six_cores]", "trainer.threads=1", "trainer.device=cpu", "sweep.jobs=2", "run.dir=sweep"]
    command("train", "-m", *data, *machinery, "trainer.steps=1", "seed=0,1")
    assert [re.findall(r"(\d+) workers", log.read_text()) for log in Path("sweep").glob("*/train.log")] == [["2"]] * 2

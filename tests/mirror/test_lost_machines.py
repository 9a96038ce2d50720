"""Shards from a real S3 server, FSDP and a mirror together, on machines that are lost."""

import shutil
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests import toys
from tests.data.shards.making import make_tars
from tests.mirror.outage import outage
from tests.support import Process, assert_same, assert_same_run, cli, command, free_port, load, rows, torchrun, train
from trainkit.runs.mirror.sender import Sender

RUN = [
    *("data=shards", "data.image_size=8", "data.batch_size=10", "data.window=2", "data.color_jitter=0.2"),
    *("data.workers=0", "model=mlp", "model.hidden=[32]", "model.dropout=0.0", "+hooks=[ema]", "~hooks.tensorboard"),
    *("trainer.steps=14", "trainer.micro_batch_size=3", "checkpoint.every=4steps", "log.every=1steps"),
]
FSDP = ["trainer.parallel=fsdp", "+hooks.mishap={_target_:tests.toys.Mishap,kind:wait,step:9}"]
NODE = """\
from trainkit.cli.main import run
from trainkit.runs import claim

claim._SHARED_STORAGE_PATIENCE_SECONDS = 0.5
run()
"""


@pytest.fixture(scope="module")
def tars(tmp_path_factory):
    root = tmp_path_factory.mktemp("tars")
    make_tars(root / "train")
    make_tars(root / "val", sizes=(8, 5), first=100)
    return root


@pytest.fixture(scope="module")
def unbroken(tars, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    command("train", *RUN, *FSDP, f"data.root={tars}", "trainer.processes=2", "run.dir=run", cwd=folder)
    return folder / "run"


def test_a_run_outlives_an_outage_and_its_machine_and_continues_on_two_ranks_or_three(s3, tars, unbroken):
    url = s3.url()
    s3.fs.put(str(tars), f"{url}/set", recursive=True)
    arguments = ["train", *RUN, *FSDP, f"data.root={url}/set", "data.cache_dir=machine/cache", "run.root=machine/runs"]

    toys.arm()
    with outage(s3, ".shards/") as (endpoint, has_struck):
        job = Process(
            *torchrun(2), "-m", "trainkit", *arguments, f"run.mirror={url}/two", env={"AWS_ENDPOINT_URL": endpoint}
        )
        job.until(has_struck.is_set)
        assert s3.popen is None
        s3.start()
        job.until(lambda: Path("waiting").exists() and s3.fs.exists(f"{url}/two/checkpoints/step-00000008.pt"))
        job.kill()
    s3.fs.get(f"{url}/two", "copy", recursive=True)
    s3.fs.put("copy", f"{url}/three", recursive=True)

    for ranks, name in (2, "two"), (3, "three"):
        job.popen.wait()
        shutil.rmtree("machine")
        job = Process(*torchrun(ranks), "-m", "trainkit", *arguments, f"run.mirror={url}/{name}").ends_with(0)
        assert "Resuming from step 8" in job.stdout and f"{ranks} processes" in job.stdout
        s3.fs.get(f"{url}/{name}", name, recursive=True)

    assert_same_run("two", unbroken)
    alone = train(*RUN, f"data.root={tars}")
    for name in "two", "three":
        for weights in "weights/final.pt", "weights/final_ema.pt":
            assert_same(load(name, weights)["model"], load(alone, weights)["model"], 1e-5)
        assert [row.get("val/accuracy") for row in rows(name)] == [row.get("val/accuracy") for row in rows(alone)]
    cli("export", f"{url}/three", "--weights=last", "-o", "last.safetensors")
    cli("export", "three", "--weights=final", "-o", "final.safetensors")
    assert_same(load_file("last.safetensors"), load_file("final.safetensors"))


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs one path that differs between processes")
def test_nodes_without_a_shared_disk_continue_when_one_is_replaced(tars, unbroken):
    Path("node.py").write_text(NODE)
    arguments = [
        "train",
        *RUN,
        *FSDP,
        f"data.root={tars}",
        "run.dir=/proc/self/cwd/run",
        f"run.mirror={Path.cwd()}/store",
    ]

    def on(*disks):
        meeting = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        meeting |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
        places = [meeting | {"RANK": rank, "GROUP_RANK": rank} for rank in "01"]
        return [
            Process(sys.executable, "../node.py", *arguments, env=place, cwd=disk)
            for disk, place in zip(disks, places, strict=True)
        ]

    for disk in "abc":
        Path(disk).mkdir()
    Path("a/armed").touch()
    nodes = on("a", "b")
    nodes[0].until(lambda: Path("a/waiting").exists() and Path("store/checkpoints/step-00000008.pt").exists())
    for node in nodes:
        node.kill()
    assert [len(list(Path(disk).glob("run/checkpoints/step-00000008.shards/*"))) for disk in "ab"] == [1, 1]

    first, _ = (node.ends_with(0) for node in on("b", "c"))
    assert "Resuming from step 8" in first.stdout
    assert_same_run("store", unbroken)
    cli("eval", "store", "--weights=last", "--trust")  # which needs both nodes' shards


def test_a_damaged_shard_is_repaired_from_the_folder(unbroken):
    shutil.copytree(unbroken, "run")

    def send():
        sender = Sender(Path("run").absolute(), "store", keep=2)
        assert any(sender.send(lambda _: None) for _ in range(3))

    send()
    shard, other = Path("store/checkpoints/step-00000014.shards").iterdir()
    whole = shard.read_bytes(), other.read_bytes()
    shard.write_bytes(whole[0][::-1])
    other.unlink()
    send()
    assert (shard.read_bytes(), other.read_bytes()) == whole

"""Without --trust, nothing in a folder runs, and nothing outside it is written."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support import cli, command, summary, train
from trainkit import UsageError
from trainkit.assembly.trust import admitted
from trainkit.runs.sweep_folder import SweepFolder

SMALL = ["model=mlp", "trainer.steps=1", "~hooks.tensorboard"]


def test_modules_in_the_folder_are_not_imported_on_any_rank():
    run = train(*SMALL, "run.dir=run", "schedule=custom", "schedule._target_=torch.optim.lr_scheduler.ConstantLR")
    marker = Path("ran").absolute()
    for name in "tabulate", "colorama", "gmpy2", "yaml", "torch", "pickle", "argparse":
        (run / f"{name}.py").write_text(f"open({str(marker)!r}, 'a').write(__name__)\nraise ModuleNotFoundError")
    command("resume", ".", "trainer.steps=2", "trainer.processes=2", cwd=run, fresh=True)
    assert summary(run)["step"] == 2 and not marker.exists()


@pytest.mark.parametrize("name", ["train.log", "metrics.jsonl", ".lock", "checkpoints", "weights", ".hydra"])
def test_links_out_of_the_folder_are_refused(name):
    run = train(*SMALL, "run.dir=run")
    (run / name).symlink_to(Path(shutil.move(run / name, "mine")).absolute())
    with pytest.raises(UsageError, match="is a link"):
        cli("resume", run, "trainer.steps=2")


def test_the_users_own_links_are_followed():
    run = train(*SMALL, "run.dir=run")
    Path("latest").symlink_to(run)
    cli("resume", "latest", "trainer.steps=2")
    (run / "checkpoints").symlink_to(Path(shutil.move(run / "checkpoints", "scratch")).absolute())
    train(*SMALL, "run.dir=run", "trainer.steps=3")
    cli("resume", run, "trainer.steps=4", "--trust")
    assert Path("scratch/step-00000004.pt").exists()


def test_other_names_of_a_file_keep_their_content():
    run = train(*SMALL, "run.dir=run")
    shutil.copytree(run, "backup", copy_function=os.link)
    (run / "environment.json").unlink()
    (run / "environment.json").symlink_to(Path("backup/environment.json").absolute())
    before = {path: path.read_bytes() for path in Path("backup").rglob("*") if path.is_file()}
    cli("resume", run, "trainer.steps=2")
    assert {path: path.read_bytes() for path in before} == before


def test_a_pipe_is_refused_without_waiting():
    run = train(*SMALL, "run.dir=run")
    (run / "train.log").unlink()
    os.mkfifo(run / "train.log")
    with pytest.raises(UsageError, match="special file"):
        cli("resume", run, "trainer.steps=2")


def test_a_trials_records_name_only_its_own_files():
    records = {"../../notes.txt": "theirs", ".hydra/../../x.yaml": "theirs", ".hydra/config.yaml": "seed: 0"}
    Path("sweep/.trials").mkdir(parents=True)
    Path("sweep/.trials/000.json").write_text(json.dumps({"config": {"model": {}}, "records": records}))
    assert list(SweepFolder(Path("sweep")).trial("000")["records"]) == [".hydra/config.yaml"]


@pytest.mark.parametrize("source", ["mnist", "cifar10", "trainkit.data.benchmarks.fashion_mnist"])
def test_a_stored_root_is_not_downloaded_to(source):
    section = {"_target_": source, "root": "theirs", "cache_dir": "theirs"}
    config = {"data": section, "task": {"inner": [dict(section)]}}
    confined = admitted(config, "run", trust=False)
    expected = {"_target_": source, "root": f"{os.environ['TRAINKIT_CACHE']}/datasets", "cache_dir": None}
    assert confined["data"] == confined["task"]["inner"][0] == expected
    assert admitted(config, "run", trust=True) == config


def test_a_stored_root_that_has_the_files_is_read():
    for name in "train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1":
        Path(f"{name}-ubyte").touch()
    config = {"data": {"_target_": "mnist", "root": "."}}
    assert admitted(config, "run", trust=False) == config

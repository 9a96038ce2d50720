"""The copy that a run keeps of the user's source files."""

import importlib
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import trainkit
from tests.support import Process, assert_same_run, cli, command, load, summary, train
from trainkit import UsageError
from trainkit.foundations import import_path, registry
from trainkit.runs.own_code import copies, sources
from trainkit.runs.own_code.sources import Sources

NET = """
import trainkit
from torch import nn
from parts.sizes import FEATURES

@trainkit.register("model", "own_net")
class Net(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(FEATURES, num_classes)

    def forward(self, images):
        from gains import gain

        return super().forward(images.flatten(1)) * gain.GAIN
"""
PROJECT = {
    "own_net.py": NET,
    "parts/sizes.py": "FEATURES = 64\n",
    "gains/__init__.py": "",
    "gains/gain.py": "from .base import BASE\nGAIN = BASE\n",
    "gains/base.py": "BASE = 1\n",
}
TINY = ["trainer.steps=2", "schedule=constant", "~hooks.tensorboard"]
OWN = [*TINY, "model=custom", "model._target_=own_net", "imports=[own_net]"]
NAMES = {"own_net", "parts", "gains", "unused", "vendored", "library", "hidden_helper"}


def write(root, files):
    for name, text in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text)


def kept(run, number=1):
    folder = Path(run, "code", str(number))
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.py")}


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b.c", *arguments], check=True, capture_output=True)


@pytest.fixture
def go(tmp_path, monkeypatch):
    """Start afresh in a folder, as a new process would."""
    path = list(sys.path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within a second would hide behind it

    def start_in(name):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setattr(sys, "path", list(path))
        for module in [module for module in sys.modules if module.partition(".")[0] in NAMES]:
            del sys.modules[module]
        registry.exchange(NAMES, {})
        importlib.invalidate_caches()

    write(tmp_path / "project", PROJECT | {"unused.py": "", "keys.txt": ""})
    start_in("project")
    yield start_in
    start_in(".")


@pytest.fixture
def run(go, tmp_path):
    return train(*OWN, f"run.dir={tmp_path}/run")


def gain_of(predictor):
    images = torch.ones(1, 1, 8, 8)
    plain = torch.nn.Linear.forward(predictor.model, images.flatten(1))
    return round((predictor.model(images) / plain).mean().item())


def test_a_moved_run_needs_no_project(run, go, tmp_path, monkeypatch):
    assert kept(run) == PROJECT
    whole = train(*OWN, "trainer.steps=4", "eval.every=2steps", f"run.dir={tmp_path}/whole")
    go("elsewhere")
    shutil.rmtree(tmp_path / "project")
    run = run.rename("moved")
    with pytest.raises(UsageError, match="--trust"):
        cli("eval", run)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert cli("resume", run, "--trust", "trainer.steps=4") == 0
    assert torch.equal(load(run)["model"]["weight"], load(whole)["model"]["weight"])
    assert cli("eval", run, "--trust") == 0
    assert cli("export", run / "weights/best.pt", "--trust", "-o", "net.safetensors") == 0
    assert os.listdir(run / "code") == ["1"] and not list(run.rglob("__pycache__"))  # noqa: PTH208
    assert "own_net" not in sys.modules


def test_weights_from_before_a_change_run_with_the_code_that_they_had(run, go, capsys):
    shutil.copy(run / "weights/final.pt", run / "weights/early.pt")
    write(".", {"gains/base.py": "BASE = 2\n"})
    cli("resume", run, "--trust", "trainer.steps=3")
    capsys.readouterr()
    trainkit.load(run, weights="early", trust=True)
    assert "changed since the run: gains/base.py." in capsys.readouterr().out
    go("elsewhere")
    assert [gain_of(trainkit.load(run, weights=name, trust=True)) for name in ("early", "final")] == [1, 2]


def test_a_fix_takes_effect_and_the_first_copy_stays(run, go, capsys):
    go("project")
    write(".", {"gains/base.py": "BASE = 2\n"})
    assert gain_of(trainkit.load(run, trust=True)) == 2
    assert "changed since the run: gains/base.py." in capsys.readouterr().out
    cli("resume", run, "--trust", "trainer.steps=3")
    assert any("changed: gains/base.py." in warning for warning in summary(run)["warnings"])
    assert kept(run, 1) == PROJECT and kept(run, 2) == PROJECT | {"gains/base.py": "BASE = 2\n"}
    go("elsewhere")
    assert gain_of(trainkit.load(run, trust=True)) == 2


def test_a_module_that_is_gone_comes_from_the_copy(run, go):
    shutil.rmtree("parts")
    write(".", {"gains/base.py": "BASE = 2\n"})
    go("project")
    assert gain_of(trainkit.load(run, trust=True)) == 2


def test_changes_out_of_reach_are_named(run, go, capsys):
    write(".", {"gains/base.py": "BASE = 2\n"})
    go("elsewhere")
    assert gain_of(trainkit.load(run, trust=True)) == 1
    assert "changed since the run: gains/base.py. The run's copy is used" in capsys.readouterr().out


@pytest.mark.parametrize("is_project_gone", [False, True])
def test_a_namesake_is_not_imported(run, go, tmp_path, is_project_gone):
    go("other")
    write(".", {"own_net.py": "raise SystemExit('unrelated')"})
    if is_project_gone:
        shutil.rmtree(tmp_path / "project")
    cli("resume", run, "--trust", "trainer.steps=3")
    assert summary(run)["step"] == 3 and not (run / "code/2").exists()


def test_two_versions_in_one_process(run, go, tmp_path):
    go("second")
    write(".", PROJECT | {"gains/base.py": "BASE = 3\n"})
    other = train(*OWN, f"run.dir={tmp_path}/other")
    imported = sys.modules["own_net"]
    first, second = trainkit.load(run, trust=True), trainkit.load(other, trust=True)
    assert [gain_of(first), gain_of(second), gain_of(first)] == [1, 3, 1]
    assert sys.modules["own_net"] is imported and registry.resolve("model", "own_net", "") is imported.Net


def test_a_weights_file_on_its_own(run, go, capsys):
    go("elsewhere")
    shutil.copy(run / "weights/best.pt", ".")
    with pytest.raises(UsageError, match=r"best\.pt holds no code, .*own_net\.py.*run folder"):
        trainkit.load("best.pt", trust=True)
    go("elsewhere")
    write(".", PROJECT | {"gains/base.py": "BASE = 2\n"})
    assert gain_of(trainkit.load("best.pt", trust=True)) == 2
    assert "another version of gains/base.py" in capsys.readouterr().out


def test_a_run_without_own_code_has_no_copy(go):
    run = train(*TINY, "model=mlp")
    assert not (run / "code").exists() and "code" not in load(run)


def test_libraries_are_left_out_and_added_folders_are_not(go):
    installed = {
        ".venv/lib/site-packages/library.py": "",
        "vendor/vendored.py": "",
        "vendor/vendored-1.dist-info/RECORD": "vendored.py,,\n",
    }
    prelude = "import sys\nsys.path.append('lib')\nimport hidden_helper, library, vendored\n"
    write(".", installed | {"lib/hidden_helper.py": "", "own_net.py": prelude + NET})
    sys.path += [str(Path(name).absolute()) for name in (".venv/lib/site-packages", "vendor")]
    assert set(kept(train(*OWN))) == {*PROJECT, "hidden_helper.py"}


def collected():
    sys.path.append(str(Path.cwd()))
    found = Sources()
    found.include(["own_net"])
    return found


def test_a_computed_import_brings_its_package(go):
    write(".", {"gains/__init__.py": "def pick(name):\n    __import__(f'gains.{name}')", "gains/loud.py": ""})
    assert set(collected().files) == {*PROJECT, "gains/loud.py"}


def test_the_size_limit(go, capsys):
    write(".", {"gains/base.py": "#" * sources.MOST_BYTES})
    copies.keep(collected(), Path("run"))
    assert set(kept("run")) == PROJECT.keys() - {"gains/base.py"}
    assert "lacks gains/base.py" in capsys.readouterr().out


def test_a_copy_that_was_cut_off_is_replaced(go):
    write("run/code/.0123.partial", {"own_net.py": "half"})
    assert copies.Copy.latest(Path("run")) is None
    copies.keep(collected(), Path("run"))
    assert [path.name for path in Path("run/code").iterdir()] == ["1"] and kept("run") == PROJECT


def test_the_diff_is_only_of_the_runs_sources_and_runs_nothing(go):
    others = ["secrets.yaml", "not_imported.py", "staged.txt"]
    write(".", dict.fromkeys(others, "") | {".gitattributes": "* filter=own diff=own\n"})
    git("init")
    git("add", ".")
    git("commit", "-m", "first")
    write(".", dict.fromkeys([*others, "untracked"], "SECRET") | {"own_net.py": PROJECT["own_net.py"] + "# new\n"})
    git("add", "staged.txt")
    for key in "filter.own.clean", "diff.own.textconv", "diff.external", "core.fsmonitor":
        git("config", key, "touch ran; cat")
    copies.keep(collected(), Path("run"))
    diff = Path("run/code/1/uncommitted.diff").read_text()
    assert "\n+# new\n" in diff and "SECRET" not in diff and not Path("ran").exists()
    assert len(json.loads(Path("run/code/1/sources.json").read_text())["repositories"][0]["commit"]) == 40


def test_without_git_the_sources_are_kept(go, monkeypatch):
    Path(".git").mkdir()
    monkeypatch.setenv("PATH", "")
    copies.keep(collected(), Path("run"))
    assert kept("run") == PROJECT and not Path("run/code/1/uncommitted.diff").exists()


def test_a_script_is_kept(go):
    script = """
import torch, trainkit
from parts.sizes import FEATURES
data = trainkit.Data(torch.utils.data.TensorDataset(torch.ones(4, FEATURES), torch.arange(4) % 2), batch_size=2)
trainkit.Trainer(torch.nn.Linear(FEATURES, 2), data, hooks={"tensorboard": None}, run_dir="run", steps=1).fit()
"""
    write(".", {"fit.py": script})
    sys.path.insert(0, str(Path.cwd()))
    runpy.run_path("fit.py", run_name="__main__")
    assert kept("run") == {"fit.py": script, "parts/sizes.py": PROJECT["parts/sizes.py"]}
    write(".", {"fit.py": f"{script}# edited"})
    runpy.run_path("fit.py", run_name="__main__")
    assert not Path("run/code/2").exists()  # it had ended
    write(".", {"fit.py": script.replace("steps=1", "steps=2")})
    runpy.run_path("fit.py", run_name="__main__")
    assert any("changed: fit.py." in warning for warning in summary("run")["warnings"])


def test_a_process_spawned_by_a_rank_imports_the_copy(run, go):
    go("other")
    write(".", {"gains.py": "raise SystemExit('unrelated')"})
    program = f"""
import multiprocessing, pathlib
from trainkit.runs.own_code import choice, copies
if __name__ == "__main__":
    with choice.Choice(copies.Copy.latest(pathlib.Path({str(run)!r})), None).in_use():
        child = multiprocessing.get_context("spawn").Process(target=exec, args=("import gains.gain",))
        child.start()
        child.join()
    sys.exit(child.exitcode)
"""
    write(".", {"rank.py": import_path.as_script() + program})
    Process(sys.executable, "rank.py").ends_with(0)
    assert not list(run.rglob("__pycache__"))


def test_a_sweep_goes_on_from_elsewhere(go, tmp_path):
    sweep = tmp_path / "sweep"
    command("train", "-m", *OWN, "seed=0,1", f"run.dir={sweep}")
    whole = (sweep / "001_seed-1").rename(tmp_path / "whole")  # as if that trial had not started
    go("elsewhere")
    shutil.rmtree(tmp_path / "project")
    command("resume", sweep, "--trust")
    assert_same_run(sweep / "001_seed-1", whole)
    assert kept(sweep / "001_seed-1") == PROJECT and not list(sweep.rglob("__pycache__"))

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, TRAINKIT, Process, cli, command, load, summary
from trainkit import __version__
from trainkit.cli.help import COMMANDS


@pytest.mark.parametrize("arguments", ["--help", "train --help", "train --cfg job", "list", "--version"])
def test_quick_commands_never_import_torch(arguments):
    process = Process(sys.executable, "-X", "importtime", "-m", "trainkit", *arguments.split()).ends_with(0)
    assert process.stdout and not re.search(r"\| +(torch|numpy)$", process.stderr, re.MULTILINE)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_examples(name, capsys):
    with pytest.raises(SystemExit):
        cli(name, "--help")
    assert f"\n  trainkit {name} " in capsys.readouterr().out


def test_flags_and_overrides_mix(capsys):
    cli("train", "seed=3", "--cfg", "job", "model=mlp", "--resolve", "optimizer.lr=${seed}")
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["optimizer"]["lr"], shown["model"]["_target_"], shown["run"]["name"]) == (3, "mlp", "digits-mlp")
    cli("--version")
    assert capsys.readouterr().out == f"trainkit {__version__}\n"


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("trainkit tr", "train"),
        ("trainkit train optimizer=adamw", "optimizer=adamw"),
        ("trainkit train -m trainer.epo", "trainer.epochs="),
    ],
)
def test_completion(line, offered, monkeypatch, capsys):
    monkeypatch.setenv("COMP_LINE", line)
    monkeypatch.setattr(sys, "argv", ["trainkit"])
    cli("-sc", "query=bash")
    assert capsys.readouterr().out.split() == [offered]


def test_output_survives_an_ascii_terminal():
    assert "caf\\xe9" in command("train", "run.name=café", "--cfg", "job", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_a_mistake_exits_2_without_a_traceback():
    process = command("train", "optimizer.lrr=1", status=2)
    assert process.output.startswith("Error: Unknown key") and len(process.output.splitlines()) == 1


def test_the_users_exception_keeps_its_traceback():
    process = Process(*TRAINKIT, "train", "model=custom", "model._target_=tests.toys.Broken").ends_with(1)
    assert 'toys.py", line' in process.stderr and "my own mistake" in process.stderr and not Path("runs").exists()


def test_the_wheel_trains_from_anywhere_with_plain_output():
    pytest.importorskip("hatchling")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()], cwd=ROOT, check=True)
    zipfile.ZipFile(next(Path().glob("*.whl"))).extractall("site")
    assert Path("site/trainkit/py.typed").exists()
    process = command("train", "trainer.epochs=1", env={"PYTHONPATH": str(Path("site").absolute())})
    assert str(Path("site/trainkit/conf").absolute()) in Path("runs/digits-cnn/.hydra/hydra.yaml").read_text()
    assert "val/accuracy" in process.stdout and not re.search("[\x1b\r]", process.output) and not process.stderr


def test_the_example_project_trains_outside_the_checkout():
    shutil.copytree(ROOT / "examples/project", ".", dirs_exist_ok=True)
    process = command("train", "--config-dir", ".", "--config-name", "spirals")
    assert summary("runs/spirals")["status"] == "early_stopped" and summary("runs/spirals")["best"]["value"] >= 0.99
    assert load("runs/spirals", "checkpoints/last.pt")["hooks"]["good_enough"] == {"reached": 2}
    assert "eval runs/spirals --trust" in process.stdout


def test_the_regression_example_needs_no_hydra():
    process = Process(sys.executable, "-X", "importtime", ROOT / "examples/diabetes.py").ends_with(0)
    assert summary("runs/diabetes")["metrics"]["val/r2"] > 0.3 and not re.search("hydra|omegaconf", process.stderr)


def test_the_docs_show_the_examples_as_they_are():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/how-to/*.md"))
    for name in "starter/task.py", "starter/conf/config.yaml", "diabetes.py", "autoencoder.py":
        assert (ROOT / "examples" / name).read_text() in pages


def test_a_failed_install_is_tried_again():
    shutil.copytree(ROOT / "scripts", "scripts")
    Path("pyproject.toml").touch()
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/pip").write_text(str(Path(".venv").absolute()))
    stand_ins = {"python": 'case "$*" in *install*) echo >> attempts; test -e network;; esac', "trainkit": "echo ran"}
    for name, body in stand_ins.items():
        Path(".venv/bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path(".venv/bin", name).chmod(0o755)
    assert "ran" not in Process("scripts/run").ends_with(1).stdout
    Path("network").touch()
    assert [Process("scripts/run").ends_with(0).stdout for _ in range(2)] == ["ran\n"] * 2
    assert Path("attempts").read_text() == "\n\n"

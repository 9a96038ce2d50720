"""A researcher's project, from `trainkit init` to predictions."""

import csv
import json
import os
import pty
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import trainkit
from tests import fork_server, toys
from tests.support import QUIET, ROOT, TRAINKIT, assert_same, assert_same_run, cli, command, load, rows, summary, train
from trainkit import UsageError
from trainkit.hooks import Norms

SHORT = ["trainer.epochs=1", "~hooks.tensorboard"]
FROM_A_FILE = """
import torch
class Stored(torch.utils.data.Dataset):
    def __init__(self, path):
        self.path = path
    def __len__(self):
        return len(torch.load(self.path))
    def __getitem__(self, index):
        series = torch.load(self.path)[index]
        return {"name": f"={index}", "history": series[:24]} | ({"future": series[24:]} if len(series) > 24 else {})
"""


@pytest.fixture(autouse=True)
def project(own_runs, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    cli("init", "project")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("project")
    yield
    forget_modules()


def forget_modules():
    for name in "model", "task", "dataset", "stored":
        sys.modules.pop(name, None)
    sys.path[:] = [entry for entry in sys.path if not entry.endswith("project")]


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_the_new_project_trains_and_passes_its_test(tmp_path, monkeypatch, capsys):
    assert cli("train") == 0
    output = capsys.readouterr().out
    assert "Config: conf/config.yaml" in output and "--trust" not in output
    assert summary("runs/forecast")["best"]["value"] < 0.15
    runpy.run_path(str(Path("test_project.py").absolute()))["test_it_learns_one_batch_by_heart"](tmp_path, monkeypatch)
    with pytest.raises(UsageError, match="already has"):
        cli("init", ".")
    cli("train", "--config-name", "base", "--cfg", "job")
    assert "_target_: digits" in capsys.readouterr().out


def test_paths_predictions_and_resume_from_another_folder():
    Path("stored.py").write_text(FROM_A_FILE)
    torch.save(torch.randn(12, 30), "series.pt")
    stored = [f"~data.{split}" for split in ("train", "val")]
    stored += [f"+data.{split}={{_target_:stored.Stored,path:series.pt}}" for split in ("train", "val")]
    whole = train(*stored, *SHORT, "schedule=constant", "trainer.epochs=2")
    run = train(*stored, *SHORT, "schedule=constant")
    forget_modules()
    os.chdir("../elsewhere")
    new = torch.randn(5, 24)
    torch.save(new, "series.pt")  # the same name, and no targets
    assert cli("resume", run, "trainer.epochs=2") == cli("eval", run, "--save", "scores.csv") == 0
    assert_same(load(run)["model"], load(whole)["model"])
    assert Path("scores.csv").exists() and Path.cwd().name == "elsewhere"

    cli("predict", run, "--split", "val", "-o", "val.csv")
    table = list(csv.DictReader(Path("val.csv").read_text().splitlines()))
    assert len(table) == 12 and table[3]["name"] == "'=3" and {"future_5", "prediction_5"} <= table[0].keys()
    cli("predict", run, "data.val.path=series.pt", "-o", "new.jsonl")
    written = torch.tensor([json.loads(line)["prediction"] for line in Path("new.jsonl").read_text().splitlines()])
    model = trainkit.load(run)
    assert_same(written, model.model(new).detach(), 1e-6)
    assert_same(model({"name": list("abcde"), "history": new, "future": new[:, :6]}), written, 1e-6)
    assert_same(model(new), written, 1e-6)


def edit_weights(run, change):
    content = load(run, "weights/best.pt")
    change(content)
    torch.save(content, run / "weights/best.pt")


@pytest.mark.parametrize(
    "tamper",
    [
        lambda run: edit(run / "code/1/model.py", "GELU", "ReLU"),
        lambda run: (run / "code/1/added.py").touch(),
        lambda run: edit(run / "code/1/sources.json", "project", "elsewhere"),
        lambda run: edit_weights(run, lambda content: content["config"].update(imports=["os"])),
        lambda run: edit_weights(run, lambda content: content.update(output={"_target_": "model.nn.Identity"})),
        lambda run: shutil.rmtree(os.environ["XDG_STATE_HOME"]),
    ],
)
def test_only_the_users_own_unedited_run_needs_no_trust(tamper):
    run = train(*SHORT).rename(Path("../elsewhere/moved").absolute())
    trainkit.load(run)
    tamper(run)
    with pytest.raises(UsageError, match="--trust"):
        trainkit.load(run)


def test_a_run_without_its_copy_does_not_import_the_files_that_came_with_it(monkeypatch):
    run = train(*SHORT).rename(Path("../elsewhere/received").absolute())
    forget_modules()
    shutil.rmtree(run / "code")
    edit_weights(run, lambda content: content.pop("code"))
    for name in "model", "task", "dataset":
        (run / f"{name}.py").write_text("raise SystemExit('imported')")
    monkeypatch.chdir(run)
    for arguments in ["resume", ".", "trainer.epochs=2"], ["eval", "."]:
        with pytest.raises(UsageError, match="--trust"):
            cli(*arguments)


def test_trusting_a_run_once_does_not_make_it_the_users():
    run = train(*SHORT)
    edit(run / "config.yaml", "lr: 0.01", "lr: 0.02")
    cli("resume", run, "trainer.epochs=2", "--trust")
    with pytest.raises(UsageError, match="--trust"):
        cli("resume", run, "trainer.epochs=3")


def test_a_run_is_not_a_way_to_import_the_files_beside_it():
    edit("model.py", "from torch", "try:\n    import optional\nexcept ImportError:\n    pass\nfrom torch")
    run = train(*SHORT)
    forget_modules()
    os.chdir("../elsewhere")
    Path("optional.py").write_text("raise SystemExit('imported')")
    assert cli("eval", run) == cli("resume", run, "trainer.epochs=2") == 0
    assert cli("predict", run, "--split", "val", "-o", "val.csv") == cli("export", run, "-o", "model.pt2") == 0
    assert str(Path.cwd()) not in sys.path


def test_an_exception_begins_at_the_users_frame():
    edit("model.py", "self.layers(history)", "self.layers(history[:, 1:])")
    lines = command("train", status=1).stderr.splitlines()
    frames = [line for line in lines if line.startswith("  File")]
    assert "task.py" in frames[0] and any("model.py" in frame for frame in frames)
    assert lines[-1].startswith("RuntimeError")


def test_breakpoint_gives_a_clean_prompt():
    edit("task.py", "        return F.mse_loss(model", "        breakpoint()\n        return F.mse_loss(model")
    ours, theirs = pty.openpty()
    with fork_server.in_use():
        env = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
        child = subprocess.Popen([*TRAINKIT, "train"], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)

    def read_to_the_prompt():
        shown = b""
        while not shown.endswith(b"(Pdb) "):
            shown += os.read(ours, 4096)
        return shown.decode()

    try:
        read_to_the_prompt()  # of the dry run that counts FLOPs
        os.write(ours, b"continue\n")
        shown = read_to_the_prompt()
        os.write(ours, b"p sorted(batch)\n")
        answer = read_to_the_prompt()
    finally:
        child.kill()
        os.close(ours)
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l") and "train_step()" in shown  # the cursor is back
    assert answer.splitlines()[1:] == ["['future', 'history', 'name']", "(Pdb) "]


def test_a_step_logs_images_histograms_and_text_and_the_profiler_names_it(capsys):
    logs = ["self.log_image('seen', batch['history'][None])", "self.log_histogram('spread', batch['future'])"]
    logs += ["self.log_text('first', batch['name'][0])", "return F.mse_loss(model"]
    edit("task.py", "return F.mse_loss(model", "\n        ".join(logs))
    run = train("trainer.epochs=1", "+hooks=[profiler]")
    (file,) = run.glob("tensorboard/events.*")
    tags = {value.tag for event in LegacyEventFileLoader(str(file)).Load() for value in event.summary.value}
    assert {"seen", "spread", "first/text_summary"} <= tags
    output = capsys.readouterr().out
    assert "__getitem__ (dataset.py" in output and "train_step (task.py" in output and "Waiting for data" in output


def test_norms_are_those_of_the_whole_batch():
    model, data = toys.net(), toys.points()
    torch.nn.functional.cross_entropy(model(data.tensors[0]), data.tensors[1]).backward()
    name, layer = next((name, one) for name, one in model.named_modules() if isinstance(one, torch.nn.Linear))
    expected = [
        torch.cat([part(one).flatten() for one in layer.parameters()]).norm().item()
        for part in (lambda p: p.grad, lambda p: p)
    ]
    data = trainkit.Data(data, batch_size=len(data))
    metrics = trainkit.Trainer(model, data, hooks=QUIET | {"norms": Norms()}, steps=1, micro_batch_size=7).fit()
    assert [metrics[f"{kind}_norm/{name}"] for kind in ("grad", "weight")] == pytest.approx(expected, rel=1e-5)


def test_overfitting_resumes_and_is_the_same_on_two_ranks():
    common = [
        "trainer.overfit_batches=2",
        "trainer.epochs=4",
        "+hooks=[norms]",
        "~hooks.tensorboard",
        "log.every=2steps",
    ]
    common += ["+hooks.mishap._target_=tests.toys.Mishap"]
    toys.arm()
    with pytest.raises(trainkit.Interrupted):
        train(*common, "run.dir=broken")
    assert_same_run(train(*common, "run.dir=broken"), train(*common, "run.dir=whole"))
    assert summary("whole")["step"] == 8 and summary("whole")["result"]["samples"] == {"val": 64}
    command("train", *common, "trainer.processes=2", "trainer.micro_batch_size=5", "run.dir=two")
    assert rows("two")[-1] == pytest.approx(rows("whole")[-1], abs=1e-4)

"""Damaged records, lost terminals, odd paths and limits."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch

from tests import toys
from tests.support import ROOT, TRAINKIT, Process, assert_same, cli, command, load, make_photos, summary, train
from trainkit import UsageError
from trainkit.runs.folder import RunFolder

SMALL = ["model=mlp", "trainer.steps=2", "~hooks.tensorboard"]
WAITS = ["+hooks.mishap._target_=tests.toys.Mishap", "+hooks.mishap.kind=wait", "model=mlp", "trainer.steps=6"]
ALIASES = "a0: &a0 [x,x,x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 10))


def test_a_config_that_is_cut_anywhere_is_recovered(capsys):
    folder = RunFolder(train(*SMALL, "run.dir=run"))
    whole = folder.config()
    text = folder.config_file.read_bytes()
    for end in [*range(0, len(text), 7), text.index(b"{}"), text.index(b": {}") - 1, *range(len(text) - 60, len(text))]:
        folder.config_file.write_bytes(text[:end])
        assert folder.config() == whole, text[:end]
    folder.config_file.unlink()
    cli("resume", "run", "trainer.steps=3")
    assert summary("run")["step"] == 3 and "run/config.yaml is damaged" in capsys.readouterr().out


@pytest.mark.parametrize("content", ["", '{"status": "fini', '{"status": 3}', "[" * 10**5, None], ids=range(5))
def test_a_damaged_summary_is_rebuilt(content, capsys):
    run = train(*SMALL, "run.dir=run")
    before = summary(run)
    (run / "summary.json").unlink() if content is None else (run / "summary.json").write_text(content)
    (run / "config.yaml").write_text("seed: 0\n")
    cli("resume", run)
    assert re.search(r"(?s)summary\.json is .*nothing to train", capsys.readouterr().out)
    assert summary(run) | {"seconds": None, "digests": None} == before | {"seconds": None, "digests": None}


def test_damaged_logs_and_evaluations_are_named(capsys):
    run = train(*SMALL, "run.dir=run", "log.every=1steps")
    first, second = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").write_text(first + second[:9])
    cli("report", run)
    assert "is damaged" not in capsys.readouterr().out
    (run / "metrics.jsonl").write_text(f"{first}{second[:9]}\n[]\n{second}")
    for name in "evaluations/val.json", "environment.json":
        (run / name).write_text('{"s')
    cli("report", run)
    said = capsys.readouterr().out
    assert re.findall(r"run/(\S+) is damaged", said) == ["evaluations/val.json", "metrics.jsonl", "environment.json"]
    assert "the first is line 2." in said


@pytest.mark.parametrize(
    ("damage", "ending"),
    [
        (lambda whole: b"xx", ", or is not a weights file."),
        (lambda whole: b"", ": it is empty."),
        (lambda whole: whole[:-50], ": its end is missing."),
        (lambda whole: whole.replace(b"\1" * 8, b"\2" * 8, 1), ": a checksum does not match."),
    ],
)
def test_a_damaged_weights_file_is_described_in_plain_words(damage, ending):
    torch.save(torch.ones(64, dtype=torch.uint8), "file.pt")
    Path("file.pt").write_bytes(damage(Path("file.pt").read_bytes()))
    with pytest.raises(UsageError) as refusal:
        cli("eval", "file.pt")
    assert str(refusal.value) == f"file.pt is damaged{ending}"


def test_a_finished_run_with_only_its_weights_never_starts_over():
    run = train(*SMALL, "run.dir=run")
    (run / "summary.json").write_text("")
    shutil.rmtree(run / "checkpoints")
    cli("resume", run)
    with pytest.raises(UsageError, match="no whole checkpoint"):
        cli("resume", run, "trainer.steps=4")
    assert load(run)["step"] == 2


def test_a_sweep_outlives_its_records_and_keeps_the_users_files():
    sweep = ["train", "-m", *SMALL, "seed=0,1", "run.dir=sweep", "eval.every=${trainer.steps}steps"]
    command(*sweep)
    shutil.rmtree("sweep/001_seed-1")
    for name in "sweep.json", ".trials/000_seed-0.json", ".trials/001_seed-1.json", "report.html":
        Path("sweep", name).write_text("{")
    process = command("resume", "sweep", "trainer.steps=3", status=1)
    assert process.stdout.count("is damaged") == 3 and "001_seed-1.json" in process.stderr
    assert summary("sweep/000_seed-0")["config"]["eval"]["every"] == "3steps"
    assert Path("sweep/report.html").read_text() == "{" and Path("sweep/report-2.html").exists()
    assert not Path("sweep/leaderboard-2.csv").exists()


def test_a_closed_terminal_and_an_ignored_hangup_end_nothing():
    toys.arm()
    master, slave = pty.openpty()
    arguments = ["sh", "-c", 'trap "" HUP; exec "$@"', "sh", *TRAINKIT, "train", *WAITS, "run.dir=run"]
    env = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm"}
    run = subprocess.Popen(arguments, stdout=slave, stderr=slave, env=env)
    try:
        os.close(slave)
        while not Path("waiting").exists():
            if select.select([master], [], [], 0.05)[0]:
                os.read(master, 1 << 16)
        os.close(master)
        run.send_signal(signal.SIGHUP)
        Path("waiting").unlink()
        run.wait(30)
    finally:
        run.kill()
    assert run.returncode == 0 and summary("run")["status"] == "finished"


@pytest.mark.skipif(signal.getsignal(signal.SIGHUP) == signal.SIG_IGN, reason="under nohup")
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_hangup_saves_the_run_and_a_full_stdout_fails_only_printed_results():
    to_full_disk = ["sh", "-c", 'exec "$@" >/dev/full', "sh", *TRAINKIT]
    toys.arm()
    process = Process(*to_full_disk, "train", *WAITS, "run.dir=run").until(Path("waiting").exists)
    os.kill(process.pid, signal.SIGHUP)
    Path("waiting").unlink()
    process.ends_with(128 + signal.SIGHUP)
    assert load("run", "checkpoints/last.pt")["step"] == summary("run")["step"] > 0
    assert "No space left" in Process(*to_full_disk, "compare", "run", "--json").ends_with(1).stderr


@pytest.mark.parametrize("name", ["x" * 255, "caf\udce9", "a\nb", "${x}", "a,b", "[a]*?", "~nobody-here"], ids=range(7))
def test_any_name_works(name, monkeypatch):
    Path(name).mkdir()
    monkeypatch.chdir(name)
    Path(name).mkdir()
    train(*SMALL, f"run.dir={name}")
    cli("resume", name, "trainer.steps=3")
    cli("train", "--config-dir", name, "run.dir=again")
    assert cli("report", name) == cli("compare", name, "--output", f"{name[:251]}.csv") == 0
    assert summary(name)["step"] == summary("again")["step"] == 3


def test_names_that_are_not_utf8_reach_tensorboard_and_safetensors(capsys):
    odd = "caf\udce9"
    make_photos(odd, [odd, "plain"], count=4)
    common = ["data=folder", f"data.root={odd}", "data.image_size=8", "model=mlp", "trainer.steps=1"]
    first = train(*common)
    assert b"caf\\udce9" in next((first / "tensorboard").iterdir()).read_bytes()
    cli("export", first, "--output", f"{odd}/model.safetensors")
    make_photos(odd, ["zebra"], count=4, seed=1)
    second = train(*common, f"init_from={odd}/model.safetensors", "optimizer.lr=0")
    assert_same(load(second)["model"]["head.weight"][:2], load(first)["model"]["head.weight"])
    assert "which start untrained: zebra" in capsys.readouterr().out


def test_the_longest_name_is_numbered():
    base = Path("é" * 127)
    assert [RunFolder.numbered(base).path.name[-2:] for _ in range(3)] == ["éé", "-2", "-3"]


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"train {key}=URL" for key in ("run.dir", "run.root", "data=mnist data.root")),
        *("train model=timm model.weights=URL", "train --config-dir URL", "compare . --output URL"),
        *(f"{name} URL" for name in ("report", "export . -o")),
    ],
)
def test_a_url_is_not_a_local_path(arguments):
    with pytest.raises(UsageError, match="is a URL"):
        cli(*arguments.replace("URL", "s3://bucket/x.csv").split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES, "100,000 keys and values"),
        ("a: &a [*a]", "inside the value"),
        ("a: " + "[" * 10**5, "32 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40)), "32 levels"),
        (f"a: &a {'x' * 10**5}\nb: [{'*a,' * 100}]", "4 MB of text"),
        ("#" * 5_000_000, "larger than 4 MB"),
    ],
    ids=range(6),
)
def test_yaml_has_limits(text, message):
    Path("run/experiment").mkdir(parents=True)
    for name in "experiment/mine.yaml", "config.yaml", ".lock":
        Path("run", name).write_text(text)
    for arguments in "resume run", "report run", "train --config-dir run --config-name base experiment=mine":
        with pytest.raises(UsageError, match=message):
            cli(*arguments.split())


def test_the_deepest_config_composes_and_references_have_a_limit():
    Path("experiment").mkdir()
    Path("experiment/deep.yaml").write_text("{a: " * 31 + "1" + "}" * 31)
    assert cli("train", "--config-dir", ".", "experiment=deep", "--cfg", "job") == 0
    Path("experiment/wide.yaml").write_text("a0: x\n" + "".join(f"a{n + 1}: {f'${{a{n}}}' * 9}\n" for n in range(9)))
    with pytest.raises(UsageError, match="stand for more than"):
        cli("train", "--config-dir", ".", "experiment=wide")


@pytest.mark.parametrize(
    ("values", "message"),
    [("range(100000000000)", "limit is 10,000"), ("range(0,1,1e-9)", "limit"), ("range(0,1,0)", "never ends")],
)
def test_a_grid_is_counted_before_it_is_listed(values, message):
    with pytest.raises(UsageError, match=message):
        cli("train", "-m", "seed=0,1", f"optimizer.lr={values}")

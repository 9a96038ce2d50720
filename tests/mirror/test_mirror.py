"""`run.mirror`, on a folder and on a real S3 server."""

import errno
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import trainkit
from tests.mirror.acts import ACTIONS, Act
from tests.s3 import SECRET
from tests.support import assert_same, assert_same_run, cli, command, load, make_photos, summary, train
from trainkit import TrainingError, UsageError
from trainkit.runs.mirror.ownership import RemoteManifest
from trainkit.runs.mirror.sender import Sender
from trainkit.runs.mirror.store import Store

RUN = [
    *("model=mlp", "model.hidden=[16]", "model.dropout=0.2", "data.crop_padding=1", "+hooks=[ema]"),
    *("trainer.steps=12", "checkpoint.every=3steps", "eval.every=2steps", "log.every=1steps", "~hooks.console"),
]
ACTING = [*RUN, f"+hooks.act._target_={Act.__module__}.Act"]


def stop(_):
    os.kill(os.getpid(), signal.SIGUSR1)


def stopped(*overrides, at=7):
    ACTIONS[at] = stop
    with pytest.raises(trainkit.Interrupted):
        train(*ACTING, *overrides)


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.02)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(*RUN, f"run.dir={tmp_path_factory.mktemp('unbroken')}")


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch):
    monkeypatch.setattr("trainkit.workflows.train.write_report", lambda folder: folder.config_file)
    yield
    ACTIONS.clear()


class Watched(LocalFileSystem):
    """A folder that calls `on_change` after each change, and `on_use` before each listing."""

    protocol = "watched"
    on_change = on_use = staticmethod(lambda: None)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("watched://"))

    def find(self, *arguments, **options):
        Watched.on_use()
        return super().find(*arguments, **options)

    def mv(self, source, target, **options):
        super().mv(source, target, **options)
        if not target.endswith("mirror.json"):
            Watched.on_change()

    def rm_file(self, path):
        super().rm_file(path)
        Watched.on_change()


fsspec.register_implementation("watched", Watched, clobber=True)


def test_after_every_single_change_the_mirror_continues_exactly(unbroken, monkeypatch):
    """The store is so slow that the run prunes the mirror's checkpoint, and the best weights that go with it."""
    states = []
    monkeypatch.setattr(Watched, "on_change", lambda: states.append(shutil.copytree("store", f"state-{len(states)}")))

    def send(trainer):
        trainer.session.checkpointer.wait()
        Sender(Path("run").absolute(), f"watched://{Path.cwd()}/store", keep=1).send(lambda _: None)

    ACTIONS.update({4: send, 11: send})
    settings = [*ACTING, "checkpoint.keep=1", "~hooks.tensorboard"]
    train(*settings, "run.dir=run")
    Sender(Path("run").absolute(), f"watched://{Path.cwd()}/store", keep=1).send(lambda _: None)
    assert len(states) > 40 and summary("store")["status"] == "finished"

    tried = set()
    for state in states:
        telling = {name: text for name, text in files_in(state).items() if name.endswith((".pt", "summary.json"))}
        if (key := hash(frozenset(telling.items()))) not in tried:
            tried.add(key)
            ACTIONS[1] = lambda _, state=state: not list(Path(state).glob("checkpoints/step*")) or pytest.fail(state)
            assert_same_run(train(*settings, f"run.dir=from-{state}", f"run.mirror={state}"), unbroken)


def test_the_same_command_continues_on_any_disk_and_never_goes_back(unbroken, capsys):
    stopped("run.mirror=store", at=4)
    assert summary("store")["status"] == "interrupted"
    Path("runs").rename("first-disk")
    stopped("run.mirror=store", at=8)
    assert "Resuming from step 4" in capsys.readouterr().out

    shutil.rmtree("runs")
    Path("first-disk").rename("runs")
    run = train(*ACTING, "run.mirror=store")
    assert "Resuming from step 8" in capsys.readouterr().out and os.listdir("runs") == ["digits-mlp"]  # noqa: PTH208
    assert_same_run(run, unbroken)

    here, there = files_in(run), files_in("store")
    kept = {name for name in here.keys() | there.keys() if name.startswith("checkpoints/superseded/")}
    assert here.keys() - there.keys() - kept == {".lock", ".mirror.json"}
    assert {name for name in there.keys() - kept if there[name] != here.get(name)} == {"mirror.json"}


def test_a_damaged_checkpoint_on_either_side_is_passed_over(unbroken, capsys):
    stopped("run.mirror=store", "run.dir=run", "checkpoint.keep=3")
    os.truncate("run/checkpoints/step-00000007.pt", 100)
    stopped("run.mirror=store", "run.dir=run", "checkpoint.keep=3", at=8)
    assert "Resuming from step 7" in capsys.readouterr().out

    shutil.rmtree("run")
    os.truncate("store/checkpoints/step-00000008.pt", 100)
    train(*ACTING, "run.mirror=store", "run.dir=run")
    assert "Resuming from step 7" in capsys.readouterr().out
    assert_same_run("store", unbroken)


def spoil(path):
    """In place, and of the same size and time."""
    before, content = Path(path).stat(), bytearray(Path(path).read_bytes())
    start = len(content) // 2
    content[start : start + 200] = bytes(byte ^ 1 for byte in content[start : start + 200])
    Path(path).write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_every_damaged_file_in_the_mirror_is_repaired(monkeypatch, capsys):
    train(*RUN, "run.mirror=store", "run.dir=run")
    whole = files_in("store")
    del whole["mirror.json"]
    needed = [name for name in whole if "superseded" in name]
    for names in whole, needed, ["checkpoints/last.pt"]:
        for name in names:
            spoil(f"store/{name}")
        train(*RUN, "run.mirror=store", "run.dir=run")
        assert files_in("store").items() >= whole.items()
        assert "".join(capsys.readouterr()).count("is damaged") == len(names) > 0

    monkeypatch.setattr(Store, "digest", lambda _, name: pytest.fail(f"{name} is unchanged, and was read back"))
    Sender(Path("run").absolute(), "store", keep=2).send(lambda size: pytest.fail(f"{size} bytes were sent"))


def test_a_damaged_object_is_repaired_during_the_run(s3, unbroken):
    url = s3.url()

    def spoil_the_config(_):
        while "config.yaml" not in (RemoteManifest.of(Store(url)) or RemoteManifest("", "")).stamps:
            time.sleep(0.02)
        s3.fs.pipe(f"{url}/config.yaml", s3.fs.cat(f"{url}/config.yaml").swapcase())

    ACTIONS[4] = spoil_the_config
    train(*ACTING, f"run.mirror={url}", "run.dir=run")
    assert s3.fs.cat(f"{url}/config.yaml") == Path("run/config.yaml").read_bytes()


def test_a_damaged_file_in_the_folder_never_replaces_the_mirrors():
    train(*RUN, "run.mirror=store", "run.dir=run")
    whole = {name: content for name, content in files_in("store").items() if name.endswith(".pt")}
    for name in "weights/final.pt", "checkpoints/step-00000012.pt":
        spoil(f"run/{name}")
        train(*RUN, "run.mirror=store", "run.dir=run")
        assert files_in("store").items() >= whole.items()
    assert files_in("run").items() >= {name: whole[name] for name in whole if "superseded" not in name}.items()


def test_a_restore_reports_damage_and_trains_the_lost_steps_again(unbroken, capsys):
    ACTIONS[10] = lambda _: wait_for("store/checkpoints/step-00000009.pt")
    train(*ACTING, "run.mirror=store", "run.dir=run")
    shutil.rmtree("run")
    names = "checkpoints/step-00000012.pt", "config.yaml"
    for name in names:
        spoil(f"store/{name}")
    capsys.readouterr()
    train(*ACTING, "run.mirror=store", "run.dir=run")
    said = " ".join("".join(capsys.readouterr()).split())
    assert all(f"store/{name} is damaged" in said for name in names) and "Resuming from step 9" in said
    assert_same_run("run", unbroken)
    assert all(Path("store", name).read_bytes() == Path("run", name).read_bytes() for name in names)


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,1"]])
def test_only_a_disk_that_has_the_run_starts_while_the_mirror_is_away(sweep, monkeypatch):
    def is_down():
        raise OSError(errno.EHOSTDOWN, "Host is down")

    arguments = ["train", *RUN, *sweep, f"run.mirror=watched://{Path.cwd()}/store", "trainer.timeout=5s"]
    cli(*arguments)
    Path("runs").rename("first-disk")
    with monkeypatch.context() as outage:
        outage.setattr(Watched, "on_use", is_down)
        for place in [], ["run.dir=named"]:
            with pytest.raises(TrainingError, match=r"Host is down\n.*nothing was started"):
                cli(*arguments, *place)
        assert not Path("runs").exists() and not Path("named").exists()
        Path("first-disk").rename("runs")
        with pytest.raises(TrainingError, match="not up to date"):
            cli(*arguments, "trainer.steps=13")
    assert cli(*arguments, "trainer.steps=13") == 0
    assert max(summary(path.parent)["step"] for path in Path("store").rglob("summary.json")) == 13


def test_a_share_that_is_not_mounted_starts_nothing():
    Path("share").mkdir()
    with pytest.raises(TrainingError, match=r"(?s)no folder .*share/runs.*nothing was started"):
        train(*RUN, "run.mirror=share/runs/mine")
    assert not list(Path("share").iterdir())


def test_another_runs_mirror_is_never_overwritten():
    stopped("run.mirror=store", "run.dir=first")
    stopped("run.dir=second")
    shutil.copytree("first", "branch")
    Path("papers").mkdir()
    Path("papers/thesis.tex").touch()
    before = files_in("store")
    refusals = {
        "other settings.*optimizer.lr: 0.1 → 0.5": ["optimizer.lr=0.5"],
        "other settings.*seed: 0 → 1": ["seed=1", "run.dir=third"],
        "mirror of another run": ["run.dir=second"],
        "mirror of another run,": ["run.dir=branch"],
        "not a mirror": ["run.mirror=papers"],
        "overlaps": ["run.dir=first", "run.mirror=first/copy"],
        "holds a password": ["run.mirror=s3://me:hunter2@bucket/run"],
    }
    for message, overrides in refusals.items():
        with pytest.raises(UsageError, match=message):
            train(*ACTING, "run.mirror=store", *overrides)
    with pytest.raises(UsageError, match="holds a single run"):
        cli("train", "-m", *RUN, "seed=1,2", "run.mirror=store")
    assert files_in("store") == before and not Path("runs").exists() and not Path("third").exists()


def test_a_run_that_is_continued_elsewhere_stops_writing():
    def take_over(_):
        while not list(Path("store").glob("checkpoints/step*")):
            time.sleep(0.02)
        command("resume", f"file://{Path.cwd()}/store", "--trust", "run.dir=second", "~hooks.act", "optimizer.lr=0.01")

    ACTIONS[4] = take_over
    with pytest.raises(TrainingError, match="another folder has continued the run"):
        train(*ACTING, "run.mirror=store", "run.dir=first")
    assert summary("first")["status"] == "finished"
    assert_same_run("store", "second")


def test_a_deleted_folder_does_not_empty_its_mirror(unbroken):
    def delete(_):
        wait_for("store/checkpoints/last.pt")
        shutil.rmtree("run", ignore_errors=True)

    ACTIONS[4] = delete
    with pytest.raises(TrainingError, match="moved or deleted"):
        train(*ACTING, "run.mirror=store", "run.dir=run", "trainer.timeout=1s")
    assert load("store", "checkpoints/last.pt")["step"] == 3
    assert_same_run(train(*ACTING, "run.mirror=store", "run.dir=run"), unbroken)


def test_a_hung_store_stalls_no_step_and_fails_the_end(unbroken, monkeypatch, capsys):
    answers = threading.Event()
    ACTIONS[1] = lambda _: monkeypatch.setattr(Watched, "on_use", answers.wait)
    overrides = [*ACTING, f"run.mirror=watched://{Path.cwd()}/store", "run.dir=run"]
    with pytest.raises(TrainingError, match=r"The mirror is not up to date.*does not answer"):
        train(*overrides, "trainer.timeout=2s")
    assert_same_run("run", unbroken)
    answers.set()
    train(*overrides)
    assert "nothing to train" in capsys.readouterr().out
    assert_same_run("store", unbroken)


def test_a_stored_mirror_needs_trust(capsys):
    train(*RUN, "run.mirror=store", "run.dir=run")
    before = files_in("store")
    with pytest.raises(UsageError, match=r"copies itself to .*store"):
        cli("resume", "run", "trainer.steps=13")
    cli("eval", "run")
    cli("resume", "run", "trainer.steps=13", "run.mirror=null")
    assert files_in("store") == before and "--trust" not in capsys.readouterr().out.partition("Weights:")[2]
    cli("resume", "run", "trainer.steps=14", "run.mirror=store")
    cli("resume", "run", "trainer.steps=15", "--trust")
    assert summary("store")["step"] == 15


def test_commands_take_urls_and_no_secret_is_kept(s3, unbroken, capsys):
    url = s3.url()
    stopped(f"run.mirror={url}/a", "run.dir=gone")
    shutil.rmtree("gone")
    cli("resume", f"{url}/a", "--trust")
    assert_same_run("runs/a", unbroken)
    train(*RUN, f"init_from={url}/a/weights/final.pt", "optimizer.lr=0", f"run.mirror={url}/b", "run.dir=b")
    assert_same(load("b")["model"], load(unbroken)["model"])
    train(*RUN, "task=distill", f"task.teacher={url}/a", "trainer.steps=1")
    said = capsys.readouterr().out

    def printed(*arguments):
        cli(*arguments, "--json")
        return json.loads(capsys.readouterr().out)

    for weights in "best_ema", "last":
        assert printed("eval", f"{url}/b", "--weights", weights) == printed("eval", "b", "--weights", weights)
    assert {run["dir"] for run in printed("compare", url)} == {f"{url}/a", f"{url}/b"}
    make_photos("photos", count=1)
    for place, table in (f"{url}/b", "afar.csv"), ("b", "near.csv"):
        cli("predict", place, "photos", "--output", table)
    assert Path("afar.csv").read_text() == Path("near.csv").read_text()
    cli("export", f"{url}/b", "-o", "model.safetensors")
    assert_same(trainkit.load(f"{url}/a").model.state_dict(), trainkit.load(unbroken).model.state_dict())
    cli("resume", f"{url}/a", "--trust", "trainer.steps=14")
    assert_same(trainkit.load(f"{url}/a", weights="final").model.state_dict(), load("runs/a")["model"])
    with pytest.raises(UsageError, match="There is nothing at"):
        cli("eval", f"{url}/c")
    with pytest.raises(UsageError, match="Check the URL"):
        train(*RUN, "run.mirror=s3://no_such_bucket/run")

    s3.fs.get(url, "copy", recursive=True)
    assert SECRET not in said and not any(SECRET.encode() in text for text in files_in(".").values())


def test_a_sweep_continues_from_its_mirror():
    sweep = [
        "train",
        "-m",
        *RUN,
        "optimizer.lr=0.1,0.01",
        "run.mirror=store",
        "+hooks.mishap._target_=tests.toys.Mishap",
    ]
    Path("armed").touch()
    first = command(*sweep, status=128 + signal.SIGTERM)
    shutil.rmtree("runs")
    assert "did not finish" in first.stdout and summary("store/000_lr-0.1")["status"] == "interrupted"
    command(*sweep)
    assert "Resuming from step 3" in Path("store/000_lr-0.1/train.log").read_text()
    assert files_in("store")["leaderboard.csv"] == files_in("runs/digits-mlp-sweep")["leaderboard.csv"]
    shutil.rmtree("runs")
    command("resume", f"file://{Path.cwd()}/store", "--trust", "trainer.steps=13")
    assert [summary(f"store/{name}")["step"] for name in ("000_lr-0.1", "001_lr-0.01")] == [13, 13]


def test_an_older_folder_catches_up_without_sending_what_would_be_pruned():
    for folder, steps in ("older", 6), ("newer", 15), ("older", 15):
        train(*RUN, "run.mirror=mirror", f"run.dir={folder}", f"trainer.steps={steps}", "trainer.timeout=20s")
    kept = sorted(path.name for path in Path("mirror/checkpoints").glob("step-*.pt"))
    assert kept == ["step-00000012.pt", "step-00000015.pt"]


def test_a_secret_that_looks_like_a_port_is_refused_and_not_shown(s3):
    with pytest.raises(UsageError) as refusal:
        train(*RUN, "run.mirror=s3://key:12/hunter2@bucket/run")
    assert "hunter2" not in str(refusal.value)

import shutil
import signal
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests import toys
from tests.support import QUIET, assert_same, assert_same_run, events, load, summary
from trainkit import Data, Interrupted, Trainer, UsageError
from trainkit.hooks import EMA, EarlyStop, PreciseBN
from trainkit.optim import OptimizerRecipe, Schedule
from trainkit.tasks import Classification

every = st.sampled_from(["1steps", "2steps", "5steps", "1epochs", "2epochs"])


def everything(run_dir, mishap=None, optimizer="adamw", patience=99, **settings):
    """12 steps, with everything on that has state or draws."""
    hooks = {
        "console": None,
        "ema": EMA(every="3steps"),
        "bn": PreciseBN(20, every=2),
        "stop": EarlyStop(patience),
        "tally": toys.Tally(),
    }
    return Trainer(
        toys.net(noisy=True),
        Data(toys.Noisy(), toys.Noisy(20), toys.points(9), batch_size=16),
        task=Classification(toys.Noisy.classes, mixup=0.3),
        optimizer=OptimizerRecipe(optimizer, lr=0.05),
        schedule=Schedule("plateau", patience=0, gamma=0.7, warmup="3steps"),
        hooks=hooks | {"mishap": mishap},
        run_dir=run_dir,
        **{"epochs": 3} | settings,
    )


def plain(run_dir, data=None, hooks=None, **settings):
    data = data or Data(toys.Noisy(), toys.points(20), batch_size=16)
    settings.setdefault("epochs", None if "steps" in settings else 3)
    return Trainer(toys.net(noisy=True), data, hooks=QUIET | (hooks or {}), run_dir=run_dir, **settings)


def interrupted(run_dir, step, **settings):
    toys.arm()
    with pytest.raises(Interrupted):
        plain(run_dir, hooks={"mishap": toys.Mishap(step=step)}, **settings).fit()


@settings(max_examples=30)
@given(
    kind=st.sampled_from(["signal", "crash"]),
    step=st.integers(1, 12),
    event=st.sampled_from(["after_step", "before_eval", "after_eval_step", "after_eval", "on_log", "before_finish"]),
    intervals=st.fixed_dictionaries({"eval_every": every, "log_every": every, "checkpoint_every": every}),
    optimizer=st.sampled_from(["sgd", "adamw", "muon"]),
    patience=st.sampled_from([2, 99]),
)
@example("signal", 12, "after_step", {}, "sgd", 99)
@example("signal", 2, "after_step", {}, "sgd", 99)
@example("signal", 4, "after_step", {}, "muon", 99)
@example("signal", 12, "before_finish", {}, "sgd", 99)
@example("crash", 12, "after_checkpoint", {}, "sgd", 99)
@example("crash", 11, "on_log", {"eval_every": "1steps", "precision": "fp16"}, "adamw", 99)
def test_a_run_stopped_anywhere_ends_as_an_unbroken_one(kind, step, event, intervals, optimizer, patience):
    folder, common = Path(tempfile.mkdtemp(dir=".")), {"optimizer": optimizer, "patience": patience, **intervals}
    everything(folder / "unbroken", **common).fit()
    toys.arm()
    try:
        everything(folder / "broken", toys.Mishap(kind, step, event=event), **common).fit()
    except (Interrupted, toys.Crash):
        assert summary(folder / "broken")["status"] == ("failed" if kind == "crash" else "interrupted")
    everything(folder / "broken", **common).fit()

    assert_same_run(folder / "broken", folder / "unbroken")
    assert events(folder / "broken") == events(folder / "unbroken")
    assert summary(folder / "broken")["status"] == summary(folder / "unbroken")["status"]


def test_no_earlier_sample_is_read_and_the_division_may_change():
    watch = toys.Watch()
    plain("unbroken", hooks={"watch": watch}).fit()
    interrupted("run", step=6)
    dataset = toys.Noisy()
    plain("run", Data(dataset, toys.points(20), batch_size=16), micro_batch_size=5).fit()
    assert dataset._read == [index for step in watch.indices[6:] for index in step]


def test_a_finished_run_trains_nothing_and_can_be_extended(capsys):
    plain("short", epochs=2).fit()
    watch = toys.Watch()
    plain("short", hooks={"watch": watch}, epochs=2).fit()
    assert not watch.indices and "nothing to train" in capsys.readouterr().out
    plain("short").fit()
    plain("long").fit()
    assert_same_run("short", "long")


def test_best_weights_from_an_abandoned_future_are_taken_back():
    common = {"eval_every": "1steps", "checkpoint_every": "4steps", "monitor_metric": "val/loss"}
    toys.arm()
    with pytest.raises(toys.Crash):
        plain("run", hooks={"mishap": toys.Mishap("crash", step=8)}, **common).fit()
    assert load("run", "weights/best.pt")["step"] > 4
    plain("run", steps=4, **common).fit()
    assert load("run", "weights/best.pt")["step"] == summary("run")["best"]["step"] <= 4


def test_the_time_limit_saves_and_exits_75():
    with pytest.raises(Interrupted) as stop:
        plain("run", time_limit="0.001s").fit()
    assert stop.value.code == 75 and load("run", "checkpoints/last.pt")["step"] == 1
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def truncate(path):
    path.write_bytes(path.read_bytes()[:2000])


def alter(path):
    weight = torch.load(path)["model"]["0.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))


@pytest.mark.parametrize("damage", [truncate, alter])
@pytest.mark.parametrize(("step", "copied"), [(6, False), (6, True), (2, False)])
def test_a_damaged_checkpoint_is_named_and_passed_over(damage, step, copied, capsys):
    plain("unbroken").fit()
    interrupted("run", step)
    run = shutil.copytree("run", "copy") if copied else "run"  # in a copy, last.pt is a file of its own
    damage(Path(run, "checkpoints/last.pt"))
    Path(run, "checkpoints/.step-1.pt.1.partial").touch()
    plain(run).fit()
    assert "last.pt is damaged" in capsys.readouterr().out
    assert not list(Path(run).rglob("*.partial"))
    assert_same_run(run, "unbroken")


def test_a_run_whose_checkpoints_are_all_damaged_is_left_alone():
    interrupted("run", 6)
    for path in Path("run/checkpoints").glob("step-*"):
        truncate(path)
    with pytest.raises(UsageError, match="Every checkpoint"):
        plain("run").fit()
    assert summary("run")["step"] == 6


def test_a_finished_run_without_checkpoints_keeps_its_weights():
    plain("run", epochs=1).fit()
    shutil.rmtree("run/checkpoints")
    with pytest.raises(UsageError, match="no whole checkpoint"):
        plain("run").fit()
    assert load("run")["step"] == 4


def test_a_newer_format_is_refused():
    interrupted("run", 6)
    path = max(Path("run/checkpoints").glob("step-*"))
    torch.save(torch.load(path) | {"format": 4}, path)
    with pytest.raises(UsageError, match=r"has format 4.*Upgrade trainkit"):
        plain("run").fit()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": Data(toys.Noisy(51), toys.points(20), batch_size=16)}, "had 50 training samples"),
        ({"data": Data(toys.Noisy(), toys.points(20, seed=5), batch_size=16)}, "val samples are not those"),
        ({"data": Data(toys.Noisy(), toys.points(20), batch_size=8)}, "data.batch_size cannot change"),
        ({"optimizer": OptimizerRecipe("adam")}, "--accept optimizer"),
        ({"seed": 1}, "seed was 0"),
        ({"steps": 3}, "has done 6 steps"),
    ],
)
def test_a_change_that_cannot_be_applied_is_refused(settings, message):
    interrupted("run", 6)
    with pytest.raises(UsageError, match=message):
        plain("run", **settings).fit()
    assert summary("run")["status"] == "interrupted"


@pytest.mark.parametrize("stream", [toys.Counting, toys.ResumableCounting])
@pytest.mark.parametrize(("workers", "shards_itself"), [(0, False), (2, False), (2, True)])
def test_streams_resume_exactly(stream, workers, shards_itself):
    def data():
        return Data(stream(shards_itself=True), batch_size=8, workers=workers, self_sharded=shards_itself)

    watch = toys.Watch()
    plain("unbroken", data(), {"watch": watch}, steps=12).fit()
    assert {int(value) for (batch,) in watch.batches[:6] for value in batch[0][:, 0]} == set(range(37))
    interrupted("run", 7, data=data(), steps=12)
    with pytest.raises(UsageError, match="reads a stream"):
        plain("run", Data(stream(), batch_size=8, workers=3), steps=12).fit()
    plain("run", data(), steps=12).fit()
    assert_same(load("run")["model"], load("unbroken")["model"])

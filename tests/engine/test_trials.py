import copy
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

from tests import toys
from tests.support import QUIET, assert_same, cli, summary, train
from trainkit import Data, Hook, Task, Trainer


class Meter:
    total = 0.0


class Restless(nn.Module):
    """Its forward pass changes it in every way that a user's might."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv2d(1, 3, 4)
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("replaced", torch.zeros(3))
        self.calls = 0

    def forward(self, images):
        self.calls += 1
        self.conv.weight.data.mul_(0.99)
        self.replaced = self.replaced + 0.1
        return self.norm(self.conv(images).flatten(1)) + self.replaced * self.calls


class Queued(Task):
    def __init__(self):
        super().__init__()
        self.queue = []
        self.meter = Meter()
        self.generator = torch.Generator().manual_seed(0)

    def train_step(self, model, batch):
        self.queue.append(len(batch[0]))
        self.meter.total += torch.rand((), generator=self.generator).item()
        loss = F.cross_entropy(model(batch[0]), batch[1]) * (len(self.queue) + self.meter.total)
        return {"loss": loss, "length": len(self.queue)}


class Ramp(Hook):
    def __init__(self):
        self.counts = np.zeros(1)
        self.dice = random.Random(0)
        self.opaque = bytearray(1)

    def prepare_batch(self, trainer):
        self.counts += 1
        self.opaque[0] += 1
        trainer.log({"prepared": self.counts[0]})
        trainer.batch = [trainer.batch[0] * (self.counts[0] + self.opaque[0] + self.dice.random()), trainer.batch[1]]

    def state_dict(self):
        return {"opaque": self.opaque[0]}

    def load_state_dict(self, state):
        self.opaque[0] = state["opaque"]


def test_trials_leave_no_trace():
    images = TensorDataset(torch.randn(8, 1, 4, 4), torch.arange(8) % 3)

    def fit(val, **settings):
        seen = {}
        trainer = Trainer(
            Restless(),
            Data(images, val),
            task=Queued(),
            hooks=QUIET | {"ramp": Ramp()},
            steps=2,
            eval_every=None,
            **settings,
        )
        trainer.on("after_step", lambda _: seen.update(copy.deepcopy(trainer.model.state_dict()) | trainer.metrics))
        trainer.on("after_step", lambda _: seen.update(calls=trainer.model.calls, queue=list(trainer.task.queue)))
        trainer.fit()
        return {name: value for name, value in seen.items() if not name.startswith(("time/", "memory/"))}

    untried = fit(None, channels_last=True)
    tried = fit(images, micro_batch_size="auto", monitor_metric="train/length", monitor_mode="min")
    assert (tried["calls"], tried["queue"], tried["prepared"]) == (2, [8, 8], 2)
    assert_same(tried, untried)


class Diary(Hook):
    """Writes its events to a file, which no trial can undo. It can prepare a batch only after `before_train`."""

    def setup(self, trainer):
        self._write("setup")

    def before_train(self, trainer):
        assert trainer.run_dir.is_dir()
        self.scale = 2.0
        self._write("before_train")

    def prepare_batch(self, trainer):
        trainer.batch = [trainer.batch[0] * self.scale, trainer.batch[1]]
        self._write("prepare_batch")

    def close(self, trainer):
        self._write("close")

    def _write(self, event):
        with Path("diary").open("a") as diary:
            print(event, file=diary)


def diary():
    events = Path("diary").read_text().split()
    Path("diary").unlink()
    return [
        event
        for event, earlier in zip(events, [None, *events], strict=False)
        if event != earlier or event != "prepare_batch"
    ]


@pytest.mark.parametrize("command", ["train", "check", "find-lr", "eval"])
def test_a_hook_is_set_up_before_any_batch_and_closed_after(command):
    overrides = ["model=mlp", "trainer.steps=2", f"+hooks.diary._target_={__name__}.Diary"]
    if command == "eval":
        overrides = [train(*overrides), "--trust"]
        diary()
    cli(command, *overrides)
    assert diary() == ["setup", "before_train", "prepare_batch", "close"]


def test_so_it_is_for_an_evaluation_before_fit():
    trainer = Trainer(toys.net(), Data(toys.points(), toys.points(9)), hooks=QUIET | {"diary": Diary()}, steps=1)
    for use in trainer.evaluate, trainer.fit:
        use()
        assert diary() == ["setup", "before_train", "prepare_batch", "close"]


@pytest.mark.parametrize("event", ["setup", "before_train", "close"])
def test_close_follows_setup_when_another_hook_fails(event):
    def fail(self, trainer):
        raise toys.Crash

    hooks = {"early": Diary(), "failing": type("Failing", (Hook,), {event: fail})(), "late": Diary()}
    with pytest.raises(toys.Crash):
        Trainer(toys.net(), Data(toys.points()), hooks=QUIET | hooks, steps=1).fit()
    events = diary()
    assert events.count("close") == events.count("setup") == (1 if event == "setup" else 2)


class Growing(Hook):
    calls = 0

    def prepare_batch(self, trainer):
        self.calls += trainer.split == "train"
        scale = 1 + 0.1 * self.calls + trainer.step / trainer.total_steps
        trainer.batch = [trainer.batch[0] * scale, trainer.batch[1]]

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def test_eval_restores_the_hooks_state_and_the_step(capsys):
    run = train("model=mlp", "trainer.steps=4", f"+hooks.growing._target_={__name__}.Growing")
    capsys.readouterr()
    cli("eval", run / "weights/final.pt", "--json", "--trust")
    assert json.loads(capsys.readouterr().out)["val/loss"] == summary(run)["metrics"]["val/loss"]


def test_a_checkpoint_is_read_once(monkeypatch):
    run = train("model=mlp", "trainer.steps=2")
    read = []
    monkeypatch.setattr(torch, "load", lambda path, real=torch.load, **how: read.append(path.name) or real(path, **how))
    cli("resume", run, "trainer.steps=3")
    assert read == ["step-00000002.pt"]


class ReadsConfig(Hook):
    def setup(self, trainer):
        assert trainer.config["model"]["hidden"] == [5]
        assert json.loads(json.dumps(trainer.config)) == pickle.loads(pickle.dumps(trainer.config)) == trainer.config
        copy.deepcopy(trainer.config)["seed"] = 1
        with pytest.raises(TypeError, match="read-only"):
            trainer.config["model"]["hidden"].append(1)
        trainer.config["optimizer"]["lr"] = 1


def test_the_config_can_be_read_but_not_changed():
    with pytest.raises(TypeError, match="read-only"):
        train("model=mlp", "model.hidden=[5]", f"+hooks.reads._target_={__name__}.ReadsConfig")


class Forgetful(Growing):
    def before_train(self, trainer):
        self.calls = 0


def test_state_that_before_train_overwrites_is_pointed_out():
    run = train("model=mlp", "trainer.steps=2", f"+hooks.forgetful._target_={__name__}.Forgetful")
    assert summary(run)["warnings"] == []
    cli("resume", run, "trainer.steps=3", "--trust")
    assert "hooks.forgetful: before_train has changed" in summary(run)["warnings"][0]

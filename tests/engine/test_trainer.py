import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trainkit
from tests import toys
from tests.support import QUIET, assert_same, load, rows, summary, train
from trainkit import Data, Hook, Trainer, UsageError
from trainkit.engine.events import EVENTS
from trainkit.optim import Schedule


def fit(model=None, data=None, hooks=None, **settings):
    settings.setdefault("epochs", None if "steps" in settings else 2)
    data = data or Data(toys.Noisy(), toys.points(20, 1), batch_size=16)
    trainer = Trainer(model or toys.net(), data, hooks=QUIET | (hooks or {}), **settings)
    trainer.fit()
    return trainer


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_weights_equal_a_plain_loop_on_the_same_batches(kind):
    model, watch = toys.net(), toys.Watch()
    fit(
        model,
        hooks={"watch": watch},
        optimizer=kind(model.parameters(), lr=0.05),
        schedule=Schedule("cosine"),
        clip_norm=0.3,
    )

    plain = toys.net()
    optimizer = kind(plain.parameters(), lr=0.05)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (1 + math.cos(math.pi * step / 8)) / 2)
    for ((inputs, targets),) in watch.batches:
        optimizer.zero_grad()
        F.cross_entropy(plain(inputs), targets).backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 0.3)
        optimizer.step()
        scheduler.step()
    assert_same(model.state_dict(), plain.state_dict(), 1e-7)


def test_the_default_optimizer_equals_plain_nesterov_sgd():
    watch, plain = toys.Watch(), toys.net()
    trainer = fit(hooks={"watch": watch})
    groups = [
        {"params": [plain[0].weight, plain[2].weight]},
        {"params": [plain[0].bias, plain[2].bias], "weight_decay": 0},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.9, nesterov=True, weight_decay=5e-4)
    for ((inputs, targets),) in watch.batches:
        optimizer.zero_grad()
        F.cross_entropy(plain(inputs), targets).backward()
        optimizer.step()
    assert_same(trainer.model.state_dict(), plain.state_dict(), 1e-6)


@given(batch=st.integers(1, 60), micro=st.integers(1, 20), drop_last=st.booleans())
def test_micro_batches_leave_the_result_alone(batch, micro, drop_last):
    data = Data(toys.Noisy(), batch_size=batch, drop_last=drop_last and batch <= 50)
    whole, divided = (fit(data=data, steps=4, micro_batch_size=size) for size in (None, micro))
    assert_same(divided.model.state_dict(), whole.model.state_dict(), 1e-5)


def test_workers_leave_the_result_alone():
    alone, helped = (
        fit(toys.net(noisy=True), Data(toys.Noisy(), toys.Noisy(9), batch_size=16, workers=n)) for n in (0, 2)
    )
    assert_same(helped.model.state_dict(), alone.model.state_dict())
    assert rows(helped.run_dir) == rows(alone.run_dir)


def test_workers_persist_between_epochs():
    class Pids(toys.Noisy):
        def __getitem__(self, index):
            return *super().__getitem__(index), os.getpid()

    watch = toys.Watch()
    fit(data=Data(Pids(), batch_size=10, workers=2), hooks={"watch": watch}, epochs=3)
    assert len({int(parts[0][2][0]) for parts in watch.batches}) == 2


def test_intervals_leave_training_alone():
    common = ["trainer.steps=30", "data.crop_padding=1", "task.mixup=0.2"]
    one, other = train(*common), train(*common, "eval.every=7steps", "log.every=1steps", "checkpoint.every=4steps")
    assert_same(load(one)["model"], load(other)["model"])
    assert [row["step"] for row in rows(other) if "val/loss" in row] == [7, 14, 21, 28, 30]


def test_the_default_run_reaches_97_percent_and_fills_its_folder():
    run = train()
    assert summary(run)["metrics"]["val/accuracy"] >= 0.97
    assert run == Path("runs/digits-cnn").absolute()
    for name in "config.yaml", ".hydra/overrides.yaml", "train.log", "environment.json", "report.html", "tensorboard":
        assert (run / name).exists()
    for file in run.rglob("*.pt"):
        assert load(run, file)["format"] == 3 and "head.weight" in load(run, file)["model"]


def test_events_come_in_the_documented_order():
    seen = []
    trainer = Trainer(toys.net(), Data(toys.points(4), toys.points(2)), hooks=QUIET, epochs=1)
    for event in set(EVENTS) - {"prepare_batch"}:
        trainer.on(event, lambda trainer, event=event: seen.append((event, trainer.step)))
    trainer.fit()
    before = "setup before_train before_epoch before_step after_backward optimizer_step"
    after = "after_step after_epoch before_eval after_eval_step after_eval on_log"
    after += " before_finish after_checkpoint after_train close"
    assert seen == [(event, 0) for event in before.split()] + [(event, 1) for event in after.split()]


def test_the_update_and_the_batch_can_be_replaced():
    class SignStep(Hook):
        def prepare_batch(self, trainer):
            trainer.batch = [torch.zeros_like(trainer.batch[0]), trainer.batch[1]]

        @torch.no_grad()
        def optimizer_step(self, trainer):
            for parameter in trainer.model.parameters():
                parameter -= parameter.grad.sign()

    model = fit(hooks={"sign": SignStep()}, steps=1).model
    assert_same(model[0].weight, toys.net()[0].weight)
    assert_same((model[2].bias - toys.net()[2].bias).abs(), torch.ones(3), 1e-6)


def test_replacing_an_event_drops_its_callbacks():
    trainer = Trainer(toys.net(), Data(toys.points(), toys.points(5)), hooks=QUIET, epochs=1)
    trainer.on("after_eval", lambda trainer: trainer.log({"mine": 7}), replace=True)
    assert trainer.fit()["mine"] == 7
    assert not (trainer.run_dir / "weights/best.pt").exists()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_clips_the_unscaled_gradient(precision):
    dtypes = set()

    def step(precision):
        model = toys.net()
        model[2].register_forward_hook(lambda layer, _, output: dtypes.add(output.dtype) if layer.training else None)
        fit(model, steps=1, precision=precision, clip_norm=0.01, optimizer=torch.optim.SGD(model.parameters(), lr=1))
        return nn.utils.parameters_to_vector(model.parameters()) - nn.utils.parameters_to_vector(
            toys.net().parameters()
        )

    half = step(precision)
    assert dtypes == {torch.bfloat16 if precision == "bf16" else torch.float16}
    assert half.norm().item() == pytest.approx(0.01, rel=1e-3)
    assert_same(half, step("fp32"), 2e-4)


def test_compiling_changes_neither_results_nor_names():
    compiled = fit(compile="aot_eager")
    assert_same(load(compiled.run_dir)["model"], fit().model.state_dict(), 1e-6)


def test_channels_last_is_used_only_where_the_model_can_take_it():
    class Net(nn.Module):
        def __init__(self, flatten):
            super().__init__()
            self.conv, self.head, self.flatten = nn.Conv2d(3, 4, 3), nn.Linear(16, 2), flatten

        def forward(self, images):
            return self.head(self.flatten(self.conv(images)))

    data = Data(TensorDataset(torch.randn(8, 3, 4, 4), torch.arange(8) % 2))
    assert fit(Net(lambda x: x.flatten(1)), data).learner.channels_last
    assert not fit(Net(lambda x: x.view(len(x), -1)), data).learner.channels_last


def test_a_last_batch_of_one_does_not_crash_batch_norm():
    trainer = fit(toys.net(noisy=True), Data(toys.points(17), batch_size=16))
    assert trainer.step == 4 and trainer.model[1].training


def test_auto_micro_batch_halves_until_it_fits():
    class Hungry(nn.Linear):
        def forward(self, inputs):
            if len(inputs) > 5:
                raise torch.OutOfMemoryError("too many")
            return super().forward(inputs)

    watch = toys.Watch()
    trainer = fit(Hungry(4, 3), hooks={"watch": watch}, micro_batch_size="auto")
    assert trainer.progress.micro_batch_size == 4 and len(watch.indices[0]) == 16


def test_the_test_split_is_evaluated_once_with_the_final_weights():
    trainer = fit(data=Data(toys.points(), toys.points(20, 1), toys.points(30, 2), batch_size=16))
    inputs, targets = toys.points(30, 2).tensors
    (row,) = [row for row in rows(trainer.run_dir) if "test/loss" in row]
    assert row["step"] == 8 and "val/loss" in row
    assert row["test/loss"] == pytest.approx(F.cross_entropy(trainer.model(inputs), targets).item())


def test_logged_losses_are_window_means_by_sample():
    each = [row["train/loss"] for row in rows(fit(log_every="1steps").run_dir)]
    first, window, _ = rows(fit(log_every="4steps").run_dir)
    assert first["step"] == 1 and window["train_latest/loss"] == each[3]
    assert window["train/loss"] == pytest.approx(np.average(each[1:4], weights=[16, 16, 2]))
    assert window["train/epoch_loss"] == pytest.approx(np.average(each[:4], weights=[16, 16, 16, 2]))


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({"checkpoint_every": None}, [8]), ({"checkpoint_every": "2steps", "checkpoint_keep": 3}, [4, 6, 8])],
)
def test_checkpoints_can_be_limited(settings, kept):
    run = fit(**settings).run_dir
    assert sorted(load(run, file)["step"] for file in run.glob("checkpoints/step-*")) == kept


class Misspelt(Hook):
    def after_stpe(self, trainer):
        pass


class Unstorable(Hook):
    def state_dict(self):
        return {"path": Path("x")}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monitor_metric": "val/acuracy"}, "Did you mean val/accuracy"),
        ({"monitor_metric": "test/loss"}, "nothing is logged as test/loss"),
        ({"device": "cuda:99"}, "Available: .*cpu"),
        ({"epoch": 3}, "Did you mean epochs"),
        ({"eval_every": "10min"}, "eval.every must be written like"),
        ({"compile": "inducter"}, "Did you mean inductor"),
        ({"hooks": {"mine": Misspelt()}}, "Did you mean after_step"),
        ({"hooks": {"mine": Unstorable()}}, "Cannot store hooks.mine.path"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "The optimizer lacks 0.weight"),
        ({"data": Data(toys.Counting())}, "Set trainer.steps"),
    ],
)
def test_mistakes_surface_before_step_one_and_leave_no_folder(settings, message):
    with pytest.raises(UsageError, match=message):
        fit(**settings)
    assert not list(Path().glob("runs/*"))


def test_a_data_loader_is_refused():
    with pytest.raises(UsageError, match=r"Pass its `.dataset`"):
        trainkit.Data(DataLoader(toys.points()))

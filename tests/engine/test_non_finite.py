import time
from pathlib import Path

import pytest
import torch
from torch import nn

from tests import toys
from tests.support import QUIET, assert_same, load, rows, summary
from trainkit import Data, Hook, Trainer, TrainingError
from trainkit.foundations.nested import tensors_in
from trainkit.hooks import EMA


def trainer_for(poisoned=5, hooks=None, **settings):
    data = Data(toys.Noisy(poisoned=poisoned), toys.points(9), batch_size=10, shuffle=False)
    hooks = QUIET | {"ema": EMA()} | (hooks or {})
    return Trainer(toys.net(noisy=True), data, hooks=hooks, run_dir="run", epochs=2, **settings)


def assert_files_are_finite():
    files = list(Path("run").rglob("*.pt"))
    assert files and all(tensor.isfinite().all() for file in files for tensor in tensors_in(torch.load(file)))


def test_stop_names_the_step_and_the_sample():
    trainer = trainer_for(poisoned=25, checkpoint_every="2steps")
    with pytest.raises(TrainingError, match=r"(?s)not finite at step 3.*hold NaN or infinity: #25\."):
        trainer.fit()
    assert summary("run")["status"] == "failed"
    assert_files_are_finite()


def test_skip_leaves_weights_statistics_and_average_untouched():
    states = []
    trainer = trainer_for(poisoned=25, on_nonfinite="skip", log_every="1steps")
    trainer.on(
        "after_step",
        lambda _: states.append(
            [t.clone() for m in trainer.learner.evaluated_models("val").values() for t in m.state_dict().values()]
        ),
    )
    trainer.fit()
    assert_same(states[2], states[1])
    assert (summary("run")["step"], summary("run")["skipped_steps"]) == (10, 2)
    assert all(value is not None for row in rows("run") for value in row.values())
    assert_files_are_finite()


def test_skip_gives_up_after_many_in_a_row():
    class Spoil(Hook):
        def after_backward(self, trainer):
            trainer.model[0].bias.grad.fill_(float("inf"))

    with pytest.raises(TrainingError, match="Giving up at step 4"):
        trainer_for(None, {"spoil": Spoil()}, on_nonfinite="skip", max_skipped=4).fit()


def test_an_fp16_overflow_is_not_a_fault():
    trainer = trainer_for(None, precision="fp16")
    trainer.learner.optimizations[0].scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)
    trainer.fit()
    assert 0 < summary("run")["skipped_steps"] == 10 - trainer.hooks["ema"].updates < 10
    assert_files_are_finite()


def test_an_update_that_overflows_is_not_saved():
    class Overflow(Hook):
        def after_step(self, trainer):
            if trainer.step == 10:
                nn.init.constant_(trainer.model[1].running_var, float("inf"))

    with pytest.raises(TrainingError, match=r"1\.running_var are not finite"):
        trainer_for(None, {"overflow": Overflow()}).fit()
    assert_files_are_finite()


def test_a_buffer_that_is_infinite_by_design_is_kept():
    model = toys.net()
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    Trainer(model, Data(toys.points()), hooks=QUIET | {"ema": EMA()}, run_dir="run", steps=2).fit()
    assert load("run", "weights/final_ema.pt")["model"]["mask"].tolist() == [0, -torch.inf]


def test_a_run_that_gives_up_counts_its_last_steps_in_the_total_time():
    class SpoilSlowly(Hook):
        def after_backward(self, trainer):
            time.sleep(0.2)
            trainer.model[0].bias.grad.fill_(float("inf"))

    with pytest.raises(TrainingError, match="Giving up"):
        trainer_for(None, {"spoil": SpoilSlowly()}, on_nonfinite="skip", max_skipped=4).fit()
    seconds = summary("run")["seconds"]
    assert seconds["total"] >= seconds["compute"] > 0.5

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests import toys
from tests.support import QUIET, assert_same, assert_same_run, load
from trainkit import Data, Frozen, Hook, Interrupted, Task, Trainer
from trainkit.hooks import PreciseBN


def two_part_net():
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    return nn.Sequential(backbone, toys.net(noisy=True))


def modes_in_steps(model, hooks=None, **options):
    """For each step: whether the backbone and the head were wholly in training mode, or else wholly in eval mode."""
    seen = []

    def mode_of(part):
        (mode,) = {module.training for module in part.modules()}
        return mode

    data = Data(toys.Noisy(32), toys.points(9), batch_size=16)
    trainer = Trainer(model, data, hooks=QUIET | (hooks or {}), epochs=3, **options)
    trainer.on("after_backward", lambda _: seen.append(tuple(map(mode_of, model))))
    trainer.fit()
    return seen


class At(Hook):
    def __init__(self, event, change, epoch=1):
        self.event, self.change, self.epoch = event, change, epoch

    def setup(self, trainer):
        trainer.on(self.event, lambda _: self.change(trainer.model) if trainer.epoch == self.epoch else None)


def test_a_part_left_in_eval_mode_stays_and_is_named(capsys):
    model = two_part_net()
    model[0].eval()
    assert modes_in_steps(model, {"bn": PreciseBN()}) == [(False, True)] * 6
    assert not model[0][1].running_mean.any()
    assert "model.0 came in eval mode" in capsys.readouterr().out


def test_a_model_wholly_in_eval_mode_trains_in_training_mode():
    assert modes_in_steps(two_part_net().eval()) == [(True, True)] * 6


def test_its_frozen_parts_stay_in_eval_mode(capsys):
    model = two_part_net().eval()
    model[0].requires_grad_(False)
    assert modes_in_steps(model) == [(False, True)] * 6
    assert "Warning" not in capsys.readouterr().out


def test_a_teacher_in_the_task_stays_as_it_is():
    class Distil(Task):
        def __init__(self):
            super().__init__()
            self.teacher = toys.net(1, noisy=True).eval().requires_grad_(False)

        def train_step(self, model, batch):
            return F.mse_loss(model(batch[0]), self.teacher(batch[0]))

    task = Distil()
    assert modes_in_steps(two_part_net(), task=task) == [(True, True)] * 6
    assert_same(task.state_dict(), Distil().state_dict())


def test_a_frozen_model_is_consulted_in_eval_mode_and_never_saved():
    class Distil(Task):
        def __init__(self):
            super().__init__()
            self.teacher = Frozen(toys.net(1, noisy=True))

        def train_step(self, model, batch):
            targets = self.teacher(batch[0])
            assert not targets.requires_grad
            assert_same(targets, reference(batch[0]))
            return F.mse_loss(model(batch[0]), targets)

    reference = toys.net(1, noisy=True).eval()
    Trainer(toys.net(), Data(toys.points()), task=Distil(), hooks=QUIET, run_dir="run", steps=3).fit()
    assert load("run")["task"] == load("run", "checkpoints/last.pt")["task"] == {}


def test_a_models_own_train_method_is_obeyed():
    class KeepsBackbone(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[0].eval()
            return self

    assert modes_in_steps(KeepsBackbone(*two_part_net())) == [(False, True)] * 6


@pytest.mark.parametrize("event", ["before_train", "after_step", "after_epoch", "before_eval", "after_eval", "on_log"])
def test_a_model_that_a_hook_left_in_eval_mode_trains_as_before(event):
    model = two_part_net()
    model[0].eval()
    assert modes_in_steps(model, {"sample": At(event, nn.Module.eval)}) == [(False, True)] * 6


@pytest.mark.parametrize("event", ["after_step", "after_epoch", "after_eval", "on_log"])
def test_a_hook_that_samples_does_not_thaw_a_frozen_part(event):
    model = two_part_net()
    model[0].eval().requires_grad_(False)
    assert modes_in_steps(model, {"sample": At(event, lambda model: model.eval().train())}) == [(False, True)] * 6


@pytest.mark.parametrize("event", ["before_epoch", "after_eval"])
def test_modes_that_a_hook_sets_on_parts_stay(event):
    hooks = {"fix": At(event, lambda model: model[0].eval()), "sample": At("after_eval", nn.Module.eval, epoch=2)}
    assert modes_in_steps(two_part_net(), hooks)[2:] == [(False, True)] * 4


def test_they_stay_through_a_resume():
    def fit(run_dir, mishap=None):
        fix = At("before_epoch", lambda model: model[0].eval().requires_grad_(False), epoch=2)
        return modes_in_steps(two_part_net(), {"fix": fix, "mishap": mishap}, run_dir=run_dir)

    fit("unbroken")
    toys.arm()
    with pytest.raises(Interrupted):
        fit("broken", toys.Mishap(step=3))
    assert fit("broken") == [(False, True)] * 3
    assert_same_run("broken", "unbroken")


def test_a_part_that_was_frozen_at_the_start_and_thawed_later_stays_thawed_through_a_resume():
    class Thaw(Hook):
        def before_train(self, trainer):
            trainer.model[0].eval().requires_grad_(False)

        def before_step(self, trainer):
            if trainer.step == 1:
                trainer.model[0].train().requires_grad_(True)

    modes_in_steps(two_part_net(), {"thaw": Thaw()}, run_dir="unbroken")
    for step in 3, 4:
        toys.arm()
        with pytest.raises(Interrupted):
            modes_in_steps(two_part_net(), {"thaw": Thaw(), "mishap": toys.Mishap(step=step)}, run_dir="broken")
    assert modes_in_steps(two_part_net(), {"thaw": Thaw()}, run_dir="broken") == [(True, True)] * 2
    assert_same_run("broken", "unbroken")

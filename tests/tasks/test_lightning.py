"""`task=module`, with Lightning itself as the reference."""

import lightning
import pytest
import torch
from torch.utils.data import DataLoader

from tests import toys
from tests.support import QUIET, assert_same, assert_same_run, command, load, rows, summary, train
from tests.tasks.lightning_models import Classifier, points
from trainkit import Data, Interrupted, Trainer, UsageError
from trainkit.tasks import ModuleTask

MODELS = "tests.tasks.lightning_models"
OWN = ["task=module", "model=custom", f"model._target_={MODELS}.Classifier", "data=custom", "data.batch_size=16"]
OWN += [f"data.train._target_={MODELS}.points", f"+data.val={{_target_:{MODELS}.points,count:41,seed:1}}"]
OWN += ["trainer.epochs=4", "~hooks.tensorboard"]


def built(form):
    torch.manual_seed(0)
    return Classifier(form)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["alone", "part", "lists", "by_step", "plateau", "every_third_step", "by_hand"])
def test_the_weights_and_scores_are_lightnings(form):
    theirs, ours = built(form), built(form)
    silent = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    reference = lightning.Trainer(max_epochs=4, accelerator="cpu", **silent)
    reference.fit(theirs, DataLoader(points(), 16), DataLoader(points(41, 1), 16))
    data = Data(points(), points(41, 1), points(9, 2), batch_size=16, shuffle=False)
    metrics = Trainer(ours, data, task=ModuleTask(), hooks=QUIET, epochs=4).fit()
    assert_same(ours.state_dict(), theirs.state_dict())
    names = {"val/loss": "val_loss", "val/f1": "val_f1", "val/index": "val/index"}
    names |= {"train/epoch_f1": "train_epoch_f1"} if form == "alone" else {}
    for ours_is, theirs_is in names.items():
        assert metrics[ours_is] == pytest.approx(reference.callback_metrics[theirs_is].item(), abs=1e-6)
    assert {"train/acc", "train/auroc", "test/largest"} <= metrics.keys()


@pytest.mark.parametrize("form", ["lists", "by_step", "plateau"])
def test_resume_is_exact(form):
    common = [*OWN, f"+model.form={form}", "+hooks=[ema]", "+hooks.mishap._target_=tests.toys.Mishap"]
    toys.arm()
    with pytest.raises(Interrupted):
        train(*common, "+hooks.mishap.step=13", "run.dir=broken")
    assert_same_run(*(train(*common, "+hooks.mishap.step=13", f"run.dir={name}") for name in ("broken", "whole")))


def test_two_ranks_with_micro_batches():
    alone = train(*OWN, "+model.form=plateau")
    command("train", *OWN, "+model.form=plateau", "trainer.processes=2", "trainer.micro_batch_size=3", "run.dir=two")
    assert_same(load("two")["model"], load(alone)["model"], 1e-4)
    assert summary("two")["metrics"]["val/f1"] == pytest.approx(summary(alone)["metrics"]["val/f1"])


def test_the_configs_optimizer_is_used_or_refused():
    assert rows(train(*OWN))[-1]["lr"] == 0.05
    assert rows(train(*OWN, "optimizer=adamw", "optimizer.lr=0.003", "schedule=constant"))[-1]["lr"] == 0.003
    for change in "optimizer.lr=0.5", "schedule=constant", "schedule.warmup=2steps":
        with pytest.raises(UsageError, match="configure_optimizers"):
            train(*OWN, change)


def test_the_sanity_check_comes_after_on_fit_start_and_is_told_apart():
    seen = []

    class Prepared(Classifier):
        def on_fit_start(self):
            self.offset = 1.0

        def validation_step(self, batch, batch_idx):
            seen.append((self.trainer.sanity_checking, self.global_step))
            self.log("val_loss", self.offset)

    Trainer(Prepared(), Data(points(), points(9), batch_size=80), task=ModuleTask(), hooks=QUIET, epochs=1).fit()
    assert set(seen) == {(True, 0), (False, 1)}


def test_a_closure_and_two_values_under_one_name_are_refused():
    class Twice(Classifier):
        def validation_step(self, batch, batch_idx):
            self.log_dict({"val_loss": 1.0, "loss": 2.0})

    for model, message in (Classifier("closure"), "needs a closure"), (Twice(), "would both be logged as loss"):
        with pytest.raises(UsageError, match=message):
            Trainer(model, Data(points(), points(9)), task=ModuleTask(), hooks=QUIET, epochs=1).fit()


def test_every_hook_of_lightnings_is_called_or_refused():
    bases = [lightning.pytorch.core.hooks.ModelHooks, lightning.pytorch.core.hooks.DataHooks]
    names = [name for base in (*bases, lightning.pytorch.core.hooks.CheckpointHooks) for name in vars(base)]
    names += ["backward", "optimizer_step", "optimizer_zero_grad", "lr_scheduler_step", "predict_step"]
    names += ["configure_callbacks", "configure_gradient_clipping"]
    for name in (name for name in names if not name.startswith("_")):
        calls = []
        model = type("Hooked", (Classifier,), {name: lambda *_, calls=calls: calls.append(1)})()
        try:
            Trainer(model, Data(points(), batch_size=80), task=ModuleTask(), hooks=QUIET, epochs=1).fit()
        except UsageError as error:
            assert f"{name}: use " in str(error)
        else:
            assert calls, name

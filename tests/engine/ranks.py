"""Scenarios that test_distributed runs on 1, 2 and 3 ranks. Rank 0 saves what all ranks saw."""

import sys
from pathlib import Path

import torch
import torch.utils.checkpoint
import torchmetrics
from torch import nn
from torch.utils.data import TensorDataset

import trainkit
from tests import toys
from trainkit import Data, Interrupted, Trainer
from trainkit.foundations import group
from trainkit.hooks import EMA, PreciseBN
from trainkit.metrics.whole_set import WholeSet
from trainkit.tasks import Classification, ModuleTask, Segmentation, Supervised

QUIET = {"console": None, "tensorboard": None}
CLASSES = ["a", "b", "c"]


def fit(name, model, data, hooks=None, **settings):
    trainer = Trainer(model, data, hooks=QUIET | (hooks or {}), run_dir=f"{group.join().size}/{name}", **settings)
    trainer.fit()
    return trainer


def outcome(trainer):
    return {"model": trainer.model.state_dict(), "task": trainer.task.state_dict(), "metrics": dict(trainer.metrics)}


def digits():
    """1,438 = 2 × 718 + 2, so the last batch leaves a third rank with nothing."""
    results = {}
    for micro in "null", 100:
        overrides = ["model=mlp", "data.batch_size=718", "trainer.epochs=2", f"trainer.micro_batch_size={micro}"]
        run = trainkit.train([*overrides, f"run.dir={group.join().size}/digits-{micro}", "~hooks.console"])
        results[micro] = torch.load(Path(run["dir"], "weights/final.pt"))["model"]
    return results


def uneven():
    """50 = 7 × 7 + 1: the last batch is one sample."""
    task = Classification(CLASSES, class_weights=[1, 2, 5], label_smoothing=0.1)
    data = Data(toys.Noisy(50), toys.points(101, 1), batch_size=7)
    return outcome(
        fit("uneven", toys.net(), data, {"ema": EMA(0.9)}, task=task, epochs=2, micro_batch_size=2, clip_norm=0.5)
    )


def evaluation():
    results = {}
    for count in 101, 2:
        extra = [
            "roc_auc",
            WholeSet(lambda i: {"count": len(i), "ordered": float((i == torch.arange(len(i))).all())}, ["index"]),
        ]
        extra += [
            torchmetrics.Precision("multiclass", num_classes=3, average="macro"),
            torchmetrics.CohenKappa("multiclass", num_classes=3),
        ]
        data = Data(toys.points(), toys.points(count, 1), batch_size=8)
        results[count] = Trainer(toys.net(), data, task=Classification(CLASSES, metrics=extra), epochs=1).evaluate()
    return results


def valid_targets():
    """10, 100 and 0 of each sample's 100 targets count."""
    generator = torch.Generator().manual_seed(0)
    inputs, targets = torch.randn(3, 2, 10, 10, generator=generator), torch.randint(3, (3, 10, 10), generator=generator)
    targets[0, 1:], targets[2] = -100, -100
    results = {"data": (inputs, targets)}
    for name, task in (
        ("supervised", Supervised({"ce": nn.CrossEntropyLoss(label_smoothing=0.1)})),
        ("segmentation", Segmentation(CLASSES)),
    ):
        for micro in None, 1:
            torch.manual_seed(0)
            watch, data = toys.Watch(), Data(TensorDataset(inputs, targets), batch_size=3)
            fit(
                f"valid-{name}-{micro}",
                nn.Conv2d(2, 3, 1),
                data,
                {"watch": watch},
                task=task,
                steps=1,
                micro_batch_size=micro,
            )
            results[name, micro] = watch.gradients[0]
    return results


def own_steps():
    return outcome(
        fit(
            "module",
            toys.SelfTraining(),
            Data(toys.points(), toys.points(9), batch_size=7),
            task=ModuleTask(),
            epochs=1,
        )
    )


def learnable_loss():
    return outcome(
        fit(
            "learnable",
            toys.net(),
            Data(toys.points(), batch_size=7),
            task=Supervised({"ce": toys.TemperedLoss()}),
            epochs=1,
        )
    )


def precise_bn():
    model = nn.Sequential(nn.BatchNorm1d(4), toys.net())
    return outcome(fit("bn", model, Data(toys.points(50), batch_size=12), {"bn": PreciseBN(samples=50)}, steps=2))


def stop_on_last_rank():
    class Stop(trainkit.Hook):
        def after_step(self, trainer):
            if trainer.step == 3 and trainer.rank == trainer.world_size - 1:
                trainer.stop("enough")

    trainer = fit("stop", toys.net(), Data(toys.points(), batch_size=7), {"stop": Stop()}, epochs=3)
    return trainer.step, trainer.progress.stop_reason


def stream():
    watch = toys.Watch()
    data = Data(toys.Counting(37), toys.Counting(11), batch_size=7)
    trainer = fit("stream", toys.net(), data, {"watch": watch}, steps=6, eval_batch_size=2)
    return [int(value) for parts in watch.batches for batch in parts for value in batch[0][:, 0]], outcome(trainer)


def skipping():
    trainer = fit("skip", toys.net(), Data(toys.Noisy(poisoned=5), batch_size=7), epochs=2, on_nonfinite="skip")
    return trainer.progress.skipped_steps, outcome(trainer)


def resuming():
    """A signal to the last rank alone, with everything random on. The last batch, of 5, leaves a rank one sample."""
    ranks, results = group.join(), []
    for name in "unbroken", "broken", "broken":
        if len(results) == 1 and ranks.rank == ranks.size - 1:
            toys.arm()
        hooks = {"ema": EMA(), "bn": PreciseBN(20), "mishap": toys.Mishap(step=5, rank=ranks.size - 1)}
        data, task = Data(toys.Noisy(), toys.points(20), batch_size=15), Classification(CLASSES, mixup=0.4)
        try:
            results.append(fit(name, toys.net(noisy=True), data, hooks, task=task, epochs=3, log_every="2steps").step)
        except Interrupted as stop:
            results.append(stop.exit_status)
    return results


def two_updates():
    """Rank 2 has no sample in an epoch's last step."""
    data = Data(toys.points(16), batch_size=7)
    return outcome(fit("gan", toys.net(), data, task=toys.Gan(), epochs=2, micro_batch_size=2, clip_norm=0.1))


def reentrant_checkpoint():
    class Checkpointed(nn.Sequential):
        def forward(self, inputs):
            return torch.utils.checkpoint.checkpoint(self[1], self[0](inputs), use_reentrant=True)

    model = Checkpointed(toys.net()[:2], toys.net()[2])
    return outcome(fit("reentrant", model, Data(toys.points(16), batch_size=7), epochs=2, micro_batch_size=2))


def sometimes_counted():
    data = Data(TensorDataset(toys.points(24).tensors[0], toys.partly_ignored(24)), batch_size=6, shuffle=False)
    return outcome(fit("counted", toys.net(), data, task=toys.CountsOnlyWhenNeeded(), epochs=1))


def unfreezing():
    class Unfreeze(trainkit.Hook):
        def before_step(self, trainer):
            trainer.model[0].requires_grad_(trainer.step >= 2)

    return outcome(fit("unfreeze", toys.net(), Data(toys.points(), batch_size=7), {"thaw": Unfreeze()}, steps=5))


def shared_updates():
    class TwoLosses(trainkit.Task):
        def updates(self, model):
            return [trainkit.Update("a", model, self.through(1)), trainkit.Update("b", model, self.through(2))]

        def through(self, head):
            return lambda model, batch: nn.functional.cross_entropy(model[head](model[0](batch[0])), batch[1])

    model = nn.ModuleList([toys.net()[:2], toys.net()[2], toys.net(1)[2]])
    return outcome(fit("shared", model, Data(toys.points(16), batch_size=7), task=TwoLosses(), epochs=2))


def modes_that_differ():
    """It only has to end: a rank that decided alone whether to send buffers would wait for ever."""

    class OnMain(trainkit.Hook):
        def after_step(self, trainer):
            trainer.model[1].train(trainer.rank != 0)

    return fit("modes", toys.net(noisy=True), Data(toys.points(), batch_size=10), {"mine": OnMain()}, steps=3).step


def evaluation_batches():
    class Noise(Classification):
        def eval_step(self, model, batch):
            return super().eval_step(model, [batch[0] + torch.randn_like(batch[0]), batch[1]])

    class OverTheBatch(Classification):
        def eval_step(self, model, batch):
            return super().eval_step(model, batch) | {"spread": model(batch[0]).std()}

    results = {}
    for kind in Classification, Noise, OverTheBatch:
        sizes = []
        model = toys.net()
        for parameter in model[-1].parameters():  # which hides, at first, what the scores depend on
            nn.init.zeros_(parameter)
        trainer = Trainer(
            model,
            Data(toys.points(), toys.points(41, 1), batch_size=12),
            task=kind(CLASSES),
            hooks=QUIET,
            run_dir=f"{group.join().size}/{kind.__name__}",
            steps=1,
        )
        trainer.on("after_eval_step", lambda trainer, sizes=sizes: sizes.append(len(trainer.record["index"])))
        scores = {name: value for name, value in trainer.fit().items() if name.startswith("val/")}
        results[kind.__name__] = max(sizes), scores
    return results


def whole_batch():
    """23 = 2 × 11 + 1, so the shares are uneven, and the last batch leaves ranks with nothing."""
    data = Data(toys.Noisy(23), toys.points(9), batch_size=11)
    micro_batch_size = None if group.join().size == 1 else 2
    settings = {"epochs": 2, "micro_batch_size": micro_batch_size, "eval_batch_size": 4}
    return outcome(fit("whole", toys.net(), data, task=toys.Pairs(), **settings))


def sampled():
    data = Data(toys.Noisy(), sampler=toys.every_other, batch_size=8)
    return outcome(fit("sampled", toys.net(), data, epochs=3, micro_batch_size=3))


SCENARIOS = [
    whole_batch,
    sampled,
    evaluation_batches,
    shared_updates,
    modes_that_differ,
    two_updates,
    reentrant_checkpoint,
    sometimes_counted,
    unfreezing,
    digits,
    uneven,
    evaluation,
    valid_targets,
    own_steps,
    learnable_loss,
    precise_bn,
    stop_on_last_rank,
    stream,
    skipping,
    resuming,
]

if __name__ == "__main__":
    seen = {scenario.__name__: group.join().gather(scenario()) for scenario in SCENARIOS}
    if group.join().rank == 0:
        torch.save(seen, sys.argv[1])

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

from tests import toys
from tests.support import QUIET, assert_same, load, rows, train
from trainkit import Data, Interrupted, Task, Trainer, Update, UsageError
from trainkit.optim import OptimizerRecipe, Schedule


def gan(run_dir=None, hooks=None, noisy=False, **settings):
    data = Data(toys.Noisy(), toys.points(9), batch_size=16)
    recipe = OptimizerRecipe("adam", lr=0.01)
    parts = {"task": toys.Gan(), "optimizer": recipe, "schedule": Schedule("linear"), "hooks": QUIET | (hooks or {})}
    return Trainer(toys.net(noisy=noisy), data, run_dir=run_dir, steps=8, **parts, **settings)


@pytest.mark.parametrize("micro_batch_size", [None, 5])
def test_two_updates_equal_a_plain_loop(micro_batch_size):
    batches = []
    trainer = gan(micro_batch_size=micro_batch_size, clip_norm=0.2)
    trainer.on("before_step", lambda _: batches.append([torch.cat([p.batch[0] for p in trainer.events.current.parts])]))
    trainer.fit()

    task = toys.Gan()
    model = toys.net()
    players = [(task.critic, task.judge, 1), (model, task.fool, 2)]
    optimizers = [torch.optim.Adam(module.parameters()) for module, _, _ in players]
    for step, batch in enumerate(batches):
        for (module, loss_of, every), optimizer in zip(players, optimizers, strict=True):
            if (step + 1) % every == 0:
                optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 8)
                optimizer.zero_grad()
                loss_of(model, batch).backward()
                nn.utils.clip_grad_norm_(module.parameters(), 0.2)
                optimizer.step()
    assert_same([trainer.model.state_dict(), trainer.task.state_dict()], [model.state_dict(), task.state_dict()], 1e-5)
    assert {"train/critic_loss", "train/generator_grad_norm", "lr/generator/default"} <= set(rows(trainer.run_dir)[-1])


def test_each_update_may_have_its_own_optimizer_and_schedule():
    gan_keys = ["experiment=gan", "data=digits", "trainer.steps=4", "schedule=constant", "~schedule.min_factor"]
    own = ["+optimizers.discriminator={_target_:sgd,lr:0.05}", "+schedules.generator._target_=linear"]
    run = train(*gan_keys, *own)
    assert [
        load(run, "checkpoints/last.pt")[f"optimizer/{name}"]["type"] for name in ("discriminator", "generator")
    ] == ["SGD", "Adam"]
    assert rows(run)[-1]["lr/discriminator/default"] == 0.05
    assert rows(run)[-1]["lr/generator/default"] == pytest.approx(1e-3 / 4)
    for typo, message in ("generater.lr", "Did you mean generator"), ("generator.lrr", r"optimizers\.generator\.lr\?"):
        with pytest.raises(UsageError, match=message):
            train(*gan_keys, f"+optimizers.{typo}=0.1")


def test_hooks_see_each_update_with_its_own_gradients():
    seen = []

    def note(trainer):
        with_gradient = [any(p.grad is not None for p in root.parameters()) for root in (trainer.task, trainer.model)]
        seen.append((trainer.update, trainer.optimizer is trainer.optimizers[trainer.update], *with_gradient))

    trainer = gan()
    trainer.on("after_backward", note)
    trainer.on("after_step", lambda _: seen.append(trainer.update))
    trainer.fit()
    critic = ("critic", True, True, False)
    assert seen[:5] == [critic, None, critic, ("generator", True, False, True), None]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_two_updates_resume_exactly(precision):
    settings = {"noisy": True, "precision": precision, "micro_batch_size": 6}
    gan("unbroken", **settings).fit()
    toys.arm()
    with pytest.raises(Interrupted):
        gan("broken", {"mishap": toys.Mishap()}, **settings).fit()
    gan("broken", **settings).fit()
    assert rows("broken") == rows("unbroken")
    broken, unbroken = (load(run, "checkpoints/last.pt") for run in ("broken", "unbroken"))
    assert_same([broken["model"], broken["task"]], [unbroken["model"], unbroken["task"]])
    assert_same(broken["optimizer/generator"]["state"], unbroken["optimizer/generator"]["state"])


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        (lambda task, model: [Update("a", model, task.fool)], "No update trains task.critic"),
        (lambda task, model: [Update("a", model, task.fool), Update("a", task, task.judge)], "a name of its own"),
        (lambda task, model: [Update("a", [model, task, nn.Linear(1, 1)], task.fool)], "neither the model nor"),
        (lambda task, model: [Update("a", [model, task], task.fool, every=2)], "1 for at least one"),
    ],
)
def test_mistaken_updates_are_refused(updates, message):
    mistaken = type("Mistaken", (toys.Gan,), {"updates": updates})
    with pytest.raises(UsageError, match=message):
        Trainer(toys.net(), Data(toys.points()), task=mistaken(), steps=1)


def test_a_layer_that_a_method_hides_is_refused():
    task = Task()
    task.output = nn.Linear(3, 3)
    with pytest.raises(UsageError, match=r"Task\.output hides the layer"):
        Trainer(toys.net(), Data(toys.points()), task=task, steps=1)


def test_a_count_of_none_in_one_step_does_not_silence_later_ones():
    inputs, targets = toys.points(24).tensors[0], toys.partly_ignored(24)
    data = Data(TensorDataset(inputs, targets), batch_size=6, shuffle=False)
    model, plain, task = toys.net(), toys.net(), toys.CountsOnlyWhenNeeded()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    Trainer(model, data, task=task, optimizer=optimizer, hooks=QUIET, epochs=1, micro_batch_size=2).fit()
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.5)
    for batch in zip(inputs.split(6), targets.split(6), strict=True):
        optimizer.zero_grad()
        task.train_step(plain, batch).backward()
        optimizer.step()
    assert_same(model.state_dict(), plain.state_dict(), 1e-6)


class Shifted(torch.optim.SGD):
    """As a schedule-free optimizer does, it evaluates other weights than it steps, and the way back rounds."""

    def __init__(self, parameters):
        super().__init__(parameters, lr=0.1)
        self.param_groups[0]["train_mode"] = False

    def train(self):
        self._switch(True, lambda weight: weight.div_(0.7))

    def eval(self):
        self._switch(False, lambda weight: weight.mul_(0.7))

    @torch.no_grad()
    def _switch(self, train_mode, change):
        (group,) = self.param_groups
        for weight in group["params"] if group["train_mode"] != train_mode else ():
            change(weight)
        group["train_mode"] = train_mode

    def step(self):
        assert self.param_groups[0]["train_mode"]
        super().step()


def test_an_optimizer_with_modes_is_switched_and_evaluating_changes_nothing():
    def fit(run_dir, hooks=None, **settings):
        model = toys.net()
        data = Data(toys.points(), toys.points(9, 1), batch_size=50)
        trainer = Trainer(
            model,
            data,
            optimizer=Shifted(model.parameters()),
            hooks=QUIET | (hooks or {}),
            run_dir=run_dir,
            steps=6,
            **settings,
        )
        return trainer.fit()

    metrics = fit("often")
    fit("never", eval_every=None)
    toys.arm()
    with pytest.raises(Interrupted):
        fit("broken", {"mishap": toys.Mishap(event="before_eval")})
    fit("broken")
    assert_same(load("often")["model"], load("never")["model"])
    assert_same(load("broken")["model"], load("never")["model"])

    plain = toys.net()
    optimizer = Shifted(plain.parameters())
    optimizer.train()
    for _ in range(6):
        optimizer.zero_grad()
        F.cross_entropy(plain(toys.points().tensors[0]), toys.points().tensors[1]).backward()
        optimizer.step()
    optimizer.eval()
    assert_same(load("often")["model"], plain.state_dict(), 1e-5)
    inputs, targets = toys.points(9, 1).tensors
    assert metrics["val/loss"] == pytest.approx(F.cross_entropy(plain(inputs), targets).item(), abs=1e-5)

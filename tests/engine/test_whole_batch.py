import weakref

import pytest
import torch
from torch import nn

from tests import toys
from tests.support import QUIET, assert_same, assert_same_run, rows
from trainkit import Data, Interrupted, Task, Trainer, TrainingError, UsageError
from trainkit.optim import OptimizerRecipe


def trainer_for(model, task=None, hooks=None, train=None, **settings):
    data = Data(train or toys.Noisy(), toys.points(9), batch_size=16)
    recipe = OptimizerRecipe("sgd", lr=0.1, momentum=0.0, nesterov=False, weight_decay=0.0)
    return Trainer(model, data, task=task or toys.Pairs(), optimizer=recipe, hooks=QUIET | (hooks or {}), **settings)


def spectral_net():
    """It reads the buffers that it changes, and has BatchNorm and dropout."""
    model = toys.net(noisy=True)
    nn.utils.parametrizations.spectral_norm(model[0])
    return model


@pytest.mark.parametrize("micro_batch_size", [None, 5])
def test_it_equals_a_plain_loop_that_keeps_every_graph(micro_batch_size):
    steps = []
    trainer = trainer_for(spectral_net(), steps=5, micro_batch_size=micro_batch_size)
    trainer.on("before_step", lambda _: steps.append({id(p.batch[0]): p.batch for p in trainer.events.current.parts}))
    generator_states = {}

    def note_generator(model, inputs):
        generator_states.setdefault(id(inputs[0]), torch.get_rng_state()) if model.training else None

    trainer.model.register_forward_pre_hook(note_generator)
    trainer.fit()

    model, task = spectral_net(), toys.Pairs()
    optimizer = torch.optim.SGD([*model.parameters(), *task.parameters()], lr=0.1)
    for parts in steps:
        embeddings = []
        for key, (inputs, _) in parts.items():
            torch.set_rng_state(generator_states[key])
            embeddings.append(model(inputs))
        outputs = {"embeddings": torch.cat(embeddings), "labels": torch.cat([labels for _, labels in parts.values()])}
        loss = task.whole_batch_loss(outputs)["loss"]["pairs"] + 0.1 * outputs["embeddings"].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert_same([trainer.model.state_dict(), trainer.task.state_dict()], [model.state_dict(), task.state_dict()], 1e-5)
    assert rows(trainer.run_dir)[-1]["train_latest/loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert trainer.metrics["val/samples"] == pytest.approx(9 if micro_batch_size is None else (25 + 16) / 9)


def test_only_one_micro_batch_has_a_graph_at_a_time():
    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()

    alive = weakref.WeakSet()
    most = []

    def pack(tensor):
        alive.add(saved := Saved(tensor))
        most.append(sum(one.tensor.shape[0] for one in alive if one.tensor.shape[1:] == (4,) and len(one.tensor) != 8))
        return saved

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved.tensor):
        trainer_for(toys.net(), steps=2, micro_batch_size=4).fit()
    assert max(most) == 4


@pytest.mark.parametrize("settings", [{"precision": "fp16"}, {"compile": "aot_eager"}])
def test_it_resumes_exactly(settings):
    def fit(run_dir, **hooks):
        trainer_for(toys.net(noisy=True), hooks=hooks, run_dir=run_dir, epochs=2, micro_batch_size=4, **settings).fit()

    fit("unbroken")
    toys.arm()
    with pytest.raises(Interrupted):
        fit("broken", mishap=toys.Mishap())
    fit("broken")
    assert_same_run("unbroken", "broken")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda outputs: torch.cat([outputs, outputs]), "a row for each of its"),
        (lambda outputs: outputs[:, : len(outputs) - 3], "same shapes for every micro-batch"),
        (lambda outputs: outputs.detach(), "depends on a trainable parameter"),
    ],
)
def test_a_mistake_in_the_outputs_is_named(step, message):
    class Mistaken(Task):
        def train_step(self, model, batch):
            return step(model(batch[0]))

        def eval_step(self, model, batch):
            return model(batch[0]).mean()

        def whole_batch_loss(self, outputs):
            return outputs.std()

    with pytest.raises(UsageError, match=message):
        trainer_for(toys.net(), Mistaken(), steps=1, micro_batch_size=6).fit()


def test_a_scalar_that_the_loss_asks_for_is_explained():
    class Scaled(toys.Pairs):
        def train_step(self, model, batch):
            return super().train_step(model, batch) | {"scale": self.sharpness.exp()}

        def whole_batch_loss(self, outputs):
            return outputs["scale"] * outputs["embeddings"].std()

    trainer = Trainer(toys.net(), Data(toys.points()), task=Scaled(), hooks=QUIET, steps=1)
    with pytest.raises(UsageError, match=r"'scale', a scalar.*expand"):
        trainer.fit()


def test_a_sample_that_spoils_the_whole_batch_is_named():
    with pytest.raises(TrainingError, match="#7"):
        trainer_for(toys.net(), train=toys.Noisy(poisoned=7), epochs=1, micro_batch_size=5).fit()

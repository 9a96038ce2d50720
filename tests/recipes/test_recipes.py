import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import trainkit
from tests import toys
from tests.support import assert_same, cli, command, load, make_photos, rows, summary, train
from trainkit import UsageError
from trainkit.config.application import Application
from trainkit.config.implied_data import with_implied_data
from trainkit.recipes.simclr import KnnAccuracy
from trainkit.workflows.continuation import Plan
from trainkit.workflows.train import assemble

SMALL = ["data=digits", "data.val_fraction=0.05", "data.batch_size=25", "trainer.steps=5", "~hooks.tensorboard"]


def recorded(*overrides):
    """An unstarted trainer, and the list that its batches will go to."""
    app = Application()
    trainer = assemble(Plan(app.job(with_implied_data(overrides, app))))
    batches = []

    def note(_):
        parts = trainer.events.current.parts
        batches.append([torch.cat(column) for column in zip(*(part.batch for part in parts), strict=True)])

    trainer.on("before_step", note)
    return trainer, batches


def test_the_gan_equals_a_plain_loop():
    keys = ["experiment=gan", *SMALL, "schedule.min_factor=1", "optimizer.eps=0.01", "task.gradient_penalty=2"]
    trainer, batches = recorded(*keys)
    twin = recorded(*keys)[0]
    generator, critic = twin.model, twin.task.discriminator
    noises = []
    trainer.model.register_forward_pre_hook(lambda model, inputs: noises.append(inputs[0]) if model.training else None)
    trainer.on("before_train", lambda _: noises.clear())
    trainer.fit()

    of_critic, of_generator = (
        torch.optim.Adam(one.parameters(), 1e-3, (0.5, 0.99), 0.01) for one in (critic, generator)
    )
    for (real, _), first, second in zip(batches, noises[::2], noises[1::2], strict=True):
        scores = critic(real.requires_grad_())
        slope = torch.autograd.grad(scores.sum(), real, create_graph=True)[0]
        loss = -F.logsigmoid(scores).mean() - F.logsigmoid(-critic(generator(first).detach())).mean()
        of_critic.zero_grad()
        (loss + slope.flatten(1).norm(dim=1).square().mean()).backward()
        of_critic.step()
        of_generator.zero_grad()
        (-F.logsigmoid(critic(generator(second))).mean()).backward()
        of_generator.step()
    assert_same(trainer.model.state_dict(), generator.state_dict(), 1e-5)
    assert_same(trainer.task.discriminator.state_dict(), critic.state_dict(), 1e-5)


def test_simclr_in_micro_batches_equals_a_plain_loop_on_the_whole_batch():
    keys = ["experiment=simclr", *SMALL, "schedule.min_factor=1", "schedule.warmup=null", "optimizer.eps=0.01"]
    trainer, batches = recorded(*keys, "optimizer.weight_decay=0", "trainer.micro_batch_size=7")
    twin = recorded(*keys)[0]
    network = torch.nn.Sequential(twin.model, twin.task.projector)
    trainer.fit()

    optimizer = torch.optim.Adam(network.parameters(), 2e-3, eps=0.01)
    for views, _ in batches:
        assert not torch.equal(views[:, 0], views[:, 1])
        projections = torch.cat([network(views[:, 0]), network(views[:, 1])])
        exponentials = (F.cosine_similarity(projections[:, None], projections[None], dim=2) / 0.2).exp()
        positives = torch.cat([exponentials.diag(25), exponentials.diag(-25)])
        optimizer.zero_grad()
        (-(positives / (exponentials.sum(1) - exponentials.diag())).log().mean()).backward()
        optimizer.step()
    assert_same(trainer.model.state_dict(), twin.model.state_dict(), 1e-5)


def test_the_neighbour_score_is_scikit_learns():
    features, labels = toys.points(60).tensors
    judge = KNeighborsClassifier(5, metric="cosine", weights=lambda distances: np.exp((1 - distances) / 0.07))
    metric = KnnAccuracy(5)
    metric.update({"features": features, "target": labels, "index": torch.arange(60)})
    assert metric.compute()["knn_accuracy"] == pytest.approx(
        cross_val_score(judge, features, labels, cv=LeaveOneOut()).mean()
    )


@pytest.mark.parametrize("experiment", ["gan", "simclr", "distill"])
def test_a_recipe_is_killed_on_two_ranks_and_resumes_bit_for_bit(experiment):
    teacher = [f"task.teacher={train(*SMALL)}", "task.mixup=0.2"] if experiment == "distill" else []
    keys = [f"experiment={experiment}", *SMALL, *teacher, "data.erase=0.5", "trainer.micro_batch_size=5"]
    keys += [
        "checkpoint.every=2steps",
        "eval.every=2steps",
        "+hooks.mishap={_target_:tests.toys.Mishap,kind:kill,rank:1}",
    ]
    toys.arm()
    for folder, status in ("broken", 1), ("broken", 0), ("whole", 0):
        command("train", *keys, "trainer.processes=2", f"run.dir={folder}", status=status)
    assert rows("broken") == rows("whole")
    assert_same(*([load(run)["model"], load(run)["task"]] for run in ("broken", "whole")))
    if experiment == "simclr":
        alone = train(*keys, "trainer.micro_batch_size=null")
        assert [row["train/loss"] for row in rows(alone)] == pytest.approx([row["train/loss"] for row in rows("whole")])


def test_a_gan_on_loose_photos_draws_the_same_noise_and_predicts_from_seeds():
    make_photos("photos", ["loose"], count=30)
    frozen = ["optimizer.lr=0", "trainer.steps=2", "eval.every=1steps", "eval.save=[prediction]", "data.image_size=10"]
    trainer, _ = recorded("experiment=gan", "data.root=photos/loose", *frozen)
    noises = []
    trainer.model.register_forward_pre_hook(lambda model, inputs: None if model.training else noises.append(inputs[0]))
    trainer.fit()
    assert_same(noises[-1], noises[-3])
    run = trainer.run_dir
    assert json.loads((run / "evaluations/val_ema.json").read_text())["sections"][0]["title"] == "Samples"

    cli("predict", run, "2", "40-41", "--output", "samples", "--weights", "final_ema")
    assert sorted(path.stem for path in Path("samples").glob("[!.]*")) == ["000000", "000001", "000040", "000041"]
    written = torch.tensor(np.array(Image.open("samples/000041.png"))).permute(2, 0, 1)
    assert_same(written, trainkit.load(run, weights="final_ema")(41), 1)
    with pytest.raises(UsageError, match="Give a count"):
        cli("predict", run, "photo.png", "--output", "samples")


def test_an_experiment_built_on_the_gan_continues_with_its_discriminator():
    make_photos("photos", ["loose"])
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\ndefaults: [gan]\n")
    keys = ["train", "-cd", "conf", "experiment=mine", "data.root=photos", "data.val_fraction=0", "trainer.steps=2"]
    cli(*keys, "run.dir=first")
    assert not Path("first/weights/best.pt").exists()
    cli(*keys, "run.dir=second", "init_from=first", "optimizer.lr=0", "seed=1")
    assert_same(load("second")["task"], load("first")["task"])


def test_simclr_on_loose_photos_starts_a_classifier():
    make_photos("photos")
    small = ["data.image_size=12", "trainer.steps=2", "model.channels=[4,8]", "model.pool_after=[1]"]
    run = train("experiment=simclr", "data.root=photos/red", *small)
    assert summary(run)["monitor"]["metric"] == "train/epoch_loss"
    assert trainkit.load(run)("photos/red/0.png")["features"].shape == (128,)
    keys = ["data=folder", "data.root=photos", "model.norm=group", "optimizer.lr=0", f"init_from={run}"]
    started, learned = load(train(*keys, *small))["model"], load(run, "weights/best.pt")["model"]
    assert started["head.bias"].shape == (3,)
    assert_same(*({name: state[name] for name in state if "backbone" in name} for state in (started, learned)))
    assert "val/knn_accuracy" in summary(train("experiment=simclr", "data.root=photos", *small))["metrics"]


@pytest.fixture
def teacher():
    make_photos("photos")
    own = ["data.image_size=16", "data.mean=[0.2,0.3,0.4]", "data.std=[0.5,0.6,0.7]", "data.split_seed=4"]
    classes = "data.classes=[red,green,blue]"
    return train("data=folder", "data.root=photos", *own, classes, "trainer.steps=3", "model.hidden=2000")


def test_the_student_has_its_teachers_split_and_the_teacher_its_own_preprocessing(teacher):
    other = ["data.image_size=12", "data.mean=null", "data.std=null", "data.classes=null"]
    other += ["task.temperature=4", "task.teacher_share=0.9"]
    trainer, batches = recorded("experiment=distill", f"task.teacher={teacher}", "model=mlp", "trainer.steps=1", *other)
    assert trainer.config["data"]["split_seed"] == 4
    logits = []
    trainer.model.register_forward_hook(lambda model, _, output: logits.append(output) if model.training else None)
    trainer.fit()

    def column(*values):
        return torch.tensor(values).view(3, 1, 1)

    pixels = F.interpolate(batches[0][0], (16, 16), mode="bilinear", antialias=True)
    pixels = pixels * column(0.229, 0.224, 0.225) + column(0.485, 0.456, 0.406)
    taught = trainkit.load(teacher).model((pixels - column(0.2, 0.3, 0.4)) / column(0.5, 0.6, 0.7)).flip(1)
    wanted, given = (taught / 4).softmax(1), (logits[-1] / 4).softmax(1)
    expected = 0.9 * 16 * (wanted * (wanted / given).log()).sum(1).mean()
    assert rows(trainer.run_dir)[0]["train/teacher"] == pytest.approx(expected.item(), rel=1e-3)


def test_the_teacher_is_not_stored_and_a_changed_one_is_refused(teacher):
    shutil.copy(teacher / "weights/best.pt", "teacher.pt")
    run = train("experiment=distill", "task.teacher=teacher.pt", "model=mlp", "model.hidden=[4]", "trainer.steps=2")
    assert (run / "checkpoints/last.pt").stat().st_size < Path("teacher.pt").stat().st_size / 10
    with pytest.raises(UsageError, match="--trust"):
        cli("resume", run, "trainer.steps=4")
    changed = torch.load("teacher.pt")
    changed["model"]["head.bias"] += 1
    torch.save(changed, "teacher.pt")
    with pytest.raises(UsageError, match="no longer holds the weights"):
        cli("resume", run, "trainer.steps=4", "--trust")
    assert cli("resume", run, "trainer.steps=4", f"task.teacher={teacher}", "--trust") == 0
    shutil.rmtree(teacher)
    assert trainkit.load(run)("photos/red/0.png").label in ("red", "green", "blue")
    assert cli("eval", run, "--trust") == 0

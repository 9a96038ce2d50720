"""The main paths on the stand-in device. test_stand_in.py runs this file in a process of its own."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import trainkit
from tests import toys
from tests.detection import making as boxes
from tests.devices import stand_in
from tests.engine.sharding.parts import Net
from tests.support import QUIET, assert_same, assert_same_run, cli, load, make_photos, make_scans, rows, summary, train
from tests.text import making
from trainkit import Data, Interrupted, Trainer, TrainingError, UsageError
from trainkit.engine import backend_flags
from trainkit.engine.settings import Settings
from trainkit.hooks import EMA
from trainkit.models.from_torchvision import torchvision_model
from trainkit.tasks import Classification, Segmentation
from trainkit.tasks.text.language_model import LanguageModel
from trainkit.workflows import time_budget

DIGITS = ["trainer.steps=6", "model.channels=[4,8]", "model.pool_after=[1]", "data.val_fraction=0.05"]
NOISE = ["data.crop_padding=1", "data.erase=0.5", "task.mixup=0.2", "+hooks=[ema,precise_bn]"]
NOISE += ["hooks.precise_bn.samples=64", "trainer.micro_batch_size=40", "trainer.clip_norm=1"]


def test_it_is_chosen_like_any_accelerator():
    assert Trainer(toys.net(), Data(toys.points()), steps=1).device == stand_in.DEVICE
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2) + torch.ones(2, device="gpu")


def test_training_gives_the_cpus_result():
    common = [*DIGITS, *NOISE, "task.class_weights=balanced", "trainer.channels_last=false"]
    on_device, on_cpu = (train(*common, f"trainer.device={device}") for device in ("gpu", "cpu"))
    assert load(on_device)["evaluated_with"]["device"] == "gpu"
    for name in "final", "final_ema":
        assert_same(load(on_device, f"weights/{name}.pt")["model"], load(on_cpu, f"weights/{name}.pt")["model"], 1e-4)
    assert rows(on_device)[-1] == pytest.approx(rows(on_cpu)[-1], abs=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_resume_is_exact(precision):
    common = [*DIGITS, *NOISE, f"trainer.precision={precision}", "+hooks.mishap._target_=tests.toys.Mishap"]
    toys.arm()
    with pytest.raises(Interrupted):
        train(*common, "run.dir=broken")
    assert_same_run(train(*common, "run.dir=broken"), train(*common))


def test_flops_are_counted():
    metrics = Trainer(torch.nn.Linear(4, 3), Data(toys.points(), batch_size=5), hooks=QUIET, steps=20).fit()
    assert metrics["time/flops_per_second"] == pytest.approx(2 * 2 * 4 * 3 * metrics["time/samples_per_second"])


def test_activation_checkpointing_changes_no_bit():
    for folder, recomputes in ("plain", False), ("recomputed", True):
        data = Data(toys.Noisy(), batch_size=10)
        Trainer(Net(noisy=True), data, hooks=QUIET, run_dir=folder, steps=3, activation_checkpointing=recomputes).fit()
    assert_same_run("recomputed", "plain")


@pytest.mark.parametrize("experiment", ["gan", "simclr", "distill"])
def test_the_recipes_train_and_predict(experiment):
    teacher = [f"task.teacher={train(*DIGITS, 'data.image_size=12')}"] * (experiment == "distill")
    small = ["data=digits", "data.val_fraction=0.05", "data.batch_size=16", "trainer.micro_batch_size=6"]
    run = train(f"experiment={experiment}", *teacher, *small, "trainer.steps=3", "trainer.precision=bf16")
    assert load(run)["evaluated_with"]["device"] == "gpu"
    assert len(trainkit.load(run)([1, 2] if experiment == "gan" else [torch.rand(1, 8, 8)] * 2)) == 2


@pytest.mark.parametrize("name", making.RECIPES)
def test_the_text_recipes_give_the_cpus_result_without_waiting(name):
    common = [*making.recipe(making.make_everything("."), name), "trainer.steps=6", "trainer.micro_batch_size=4"]
    common += ["eval.at_least=null"]
    common += ["model.name=steady_encoder"] * (name in ("text_classify", "ner"))
    on_device = train(*common, f"+hooks.waits._target_={__name__}.NeverWaits")
    assert rows(on_device)[-1] == pytest.approx(rows(train(*common, "trainer.device=cpu"))[-1], rel=1e-2)
    assert cli("predict", on_device, "a pear", "the old saw", "--output", "out.jsonl") == 0


def test_a_chat_model_in_4_bits_backs_off_until_its_longest_micro_batch_fits(monkeypatch):
    step = LanguageModel.train_step

    def with_little_memory(task, model, batch):
        if (ids := batch["input"]["input_ids"]).numel() > 300 and torch.is_grad_enabled() and not ids.is_cpu:
            raise torch.OutOfMemoryError
        return step(task, model, batch)

    monkeypatch.setattr(LanguageModel, "train_step", with_little_memory)
    common = [*making.recipe(making.make_everything("."), "sft"), "model.quantize=nf4", "task.samples=0"]
    on_device = train(*common)
    assert summary(on_device)["memory"]["micro_batch_tokens"] <= 300
    assert rows(on_device)[-1] == pytest.approx(rows(train(*common, "trainer.device=cpu"))[-1], rel=1e-2)


class NeverWaits(trainkit.Hook):
    """Except inside transformers, which looks at each batch's mask or positions."""

    def after_step(self, trainer):
        if trainer.step == 2:
            self.before = stand_in.waits.copy()
        if trainer.step == 4:
            assert all(line.startswith("models/hf/") for line in stand_in.waits - self.before)


def test_the_doctor_trains_on_it(capsys):
    assert cli("doctor", "trainer.processes=1", "--json") == 0
    checks = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert "weights of gpu and" in checks["device against CPU"]["summary"]
    assert "fp16" in checks["precisions"]["facts"]["losses"]


def waits_in_steady_steps(trainer):
    """From the end of step 2 to the end of the last but one, which is before any log."""
    seen = {}
    trainer.on("after_step", lambda _: seen.setdefault(trainer.step, stand_in.waits.copy()))
    trainer.fit()
    return seen[trainer.total_steps - 1] - seen[2]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", ["classification", "segmentation", "two updates", "whole batch"])
def test_a_steady_step_never_waits_for_the_device(kind, precision):
    data = Data(toys.Noisy(), batch_size=8)
    model = toys.net(noisy=True)
    task = Classification(list("abc"), class_weights=[1, 2, 3], mixup=0.2) if kind == "classification" else toys.Gan()
    if kind == "whole batch":
        task = toys.Pairs()
    if kind == "segmentation":
        data = Data(
            torch.utils.data.TensorDataset(torch.randn(50, 2, 6, 6), torch.randint(3, (50, 6, 6))), batch_size=8
        )
        model = torch.nn.Conv2d(2, 3, 1)
        task = Segmentation(list("abc"))
    types = set()
    model.register_forward_hook(lambda _module, _inputs, output: types.add(output.dtype))
    settings = {"steps": 6, "precision": precision, "micro_batch_size": 3, "clip_norm": 1.0}
    trainer = Trainer(model, data, task=task, hooks=[EMA()], **settings)
    assert waits_in_steady_steps(trainer) == {}
    assert types == {torch.float32 if precision == "fp32" else torch.bfloat16}


@pytest.mark.parametrize("settings", [{"precision": "fp16"}, {"on_nonfinite": "skip"}], ids=str)
def test_a_step_that_may_be_skipped_waits_once(settings):
    trainer = Trainer(toys.net(noisy=True), Data(toys.Noisy(), batch_size=8), hooks=QUIET, steps=6, **settings)
    assert waits_in_steady_steps(trainer).total() == 3


def test_a_non_finite_step_is_found_later_and_named():
    data = Data(toys.Noisy(poisoned=25), toys.points(9), batch_size=10, shuffle=False)
    trainer = Trainer(toys.net(), data, hooks=QUIET, run_dir="run", epochs=2, checkpoint_every="2steps")
    with pytest.raises(TrainingError, match=r"(?s)not finite at step 3.*hold NaN or infinity: #25\."):
        trainer.fit()
    assert trainer.step == 4
    assert (summary("run")["status"], load("run", "checkpoints/last.pt")["step"]) == ("failed", 2)


def test_a_non_finite_step_is_skipped():
    data = Data(toys.Noisy(poisoned=25), batch_size=10)
    runs = [
        Trainer(toys.net(noisy=True), data, hooks=QUIET, epochs=2, on_nonfinite="skip", device=device)
        for device in ("gpu", "cpu")
    ]
    for trainer in runs:
        trainer.fit()
    assert summary(runs[0].run_dir)["skipped_steps"] == 2
    assert_same(load(runs[0].run_dir)["model"], load(runs[1].run_dir)["model"], 1e-5)


def test_dataclass_batches_and_streams_reach_the_device():
    data = Data(toys.Sentences(), toys.Sentences(9), batch_size=8, collate=toys.collate_tokens)
    assert Trainer(toys.TokenNet(), data, task=toys.TokenTask(), hooks=QUIET, steps=3).fit()["val/loss"] > 0
    stream = Data(toys.Counting(), toys.Counting(11), batch_size=8)
    assert Trainer(toys.net(), stream, hooks=QUIET, steps=3, micro_batch_size="auto").fit()["val/loss"] > 0


def test_photos_from_check_to_export(capsys):
    make_photos("photos", count=5)
    data = ["data=folder", "data.root=photos", "data.image_size=140", "data.color_jitter=0.2", "data.batch_size=6"]
    model = ["model.channels=[2]", "model.pool_after=[1]", "model.hidden=4"]
    assert cli("check", *data, *model) == 0
    run = train(*data, *model, "trainer.steps=2", "data.workers=1", "eval.save=[prediction]")
    capsys.readouterr()
    cli("eval", run, "--json", "--flip", "--save", "rows.csv")
    assert json.loads(capsys.readouterr().out)["val/loss"] > 0
    for device in "gpu", "cpu":
        assert cli("predict", run, "photos", "--output", f"{device}.csv", "--device", device) == 0
    labels = [
        [row["label"] for row in csv.DictReader(Path(f"{name}.csv").read_text().splitlines())]
        for name in ("gpu", "cpu")
    ]
    assert labels[0] == labels[1]
    assert next(trainkit.load(run).model.parameters()).device == stand_in.DEVICE
    assert cli("export", run, "--output", "model.safetensors") == 0


def test_photos_are_probed_audited_and_regressed_on():
    make_photos("photos", count=5)
    names = sorted(path.relative_to("photos") for path in Path("photos").glob("*/*.png"))
    Path("photos/sizes.csv").write_text(
        "path,a,b\n" + "\n".join(f"{name},{name.stem},{name.stem * (name.stem > '1')}" for name in names)
    )
    small = [
        "data.root=photos",
        "data.image_size=16",
        "model=cnn",
        "model.channels=[2]",
        "model.pool_after=[1]",
        "model.whiten=true",
    ]
    for kind in [], ["data=regression", "task=regression"]:
        runs = [
            train("experiment=probe", *small, *kind, "trainer.steps=3", f"trainer.device={one}")
            for one in ("gpu", "cpu")
        ]
        assert rows(runs[0])[-1] == pytest.approx(rows(runs[1])[-1], abs=1e-3, nan_ok=True)
        assert cli("predict", runs[0], "photos", "--output", "rows.csv") == 0
    assert cli("predict", runs[0], "photos", "--embeddings", "--output", "features.npz") == 0
    assert cli("audit", *small) == 0


def test_photos_at_a_size_that_a_models_pooling_does_not_divide():
    model = torchvision_model(3, name="alexnet").eval()
    layers = torch.nn.Sequential(model.features, model.avgpool)
    images = torch.randn(1, 3, 130, 160)
    expected = torch.nn.functional.adaptive_avg_pool2d(model.features(images), 6)
    expected_gradient = torch.autograd.grad(expected.sum(), layers[0][0].weight)[0]
    for deterministic in False, True:
        with backend_flags.configured(stand_in.DEVICE, Settings(steps=1, deterministic=deterministic)):
            found = layers.to("gpu")(images.to("gpu"))
            gradient = torch.autograd.grad(found.sum(), layers[0][0].weight)[0]
        assert_same([found.cpu(), gradient.cpu()], [expected, expected_gradient], 1e-4)


@pytest.mark.parametrize("micro_batch_size", [None, "auto"])
def test_a_step_that_cannot_be_deterministic_is_refused_before_the_run_begins(micro_batch_size):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    data = Data(torch.utils.data.TensorDataset(torch.randn(8, 1, 4, 4), torch.arange(8) % 4), batch_size=4)
    with pytest.raises(UsageError, match=r"trainer\.deterministic: a step needs adaptive_avg_pool2d_backward_cuda"):
        Trainer(model, data, run_dir="run", steps=1, deterministic=True, micro_batch_size=micro_batch_size).fit()
    assert not Path("run").exists()


def test_photos_with_several_labels_and_ranking_metrics():
    make_photos("photos", count=4)
    names = sorted(path.relative_to("photos") for path in Path("photos").glob("*/*.png"))
    lines = ["path,label", *(f"{name},{name.parent};n{name.stem}" for name in names)]
    Path("photos/labels.csv").write_text("\n".join(lines))
    data = ["data=manifest", "data.root=photos", "data.labels=labels.csv", "data.multi_label=true"]
    data += ["data.image_size=[130,150]", "data.val_fraction=0.5"]
    task = ["task.class_weights=sqrt", "task.metrics=[{_target_:roc_auc},{_target_:average_precision}]"]
    run = train(*data, *task, "model=mlp", "trainer.steps=2")
    assert 0 <= rows(run)[-1]["val/roc_auc"] <= 1


def test_python_floats_in_a_batch():
    """torch collates them as float64."""
    samples = [{"x": torch.ones(4) * number, "y": number / 7} for number in range(8)]

    class Regress(trainkit.Task):
        def train_step(self, model, batch):
            return {"loss": (model(batch["x"])[:, 0] - batch["y"]).square().mean()}

        eval_step = train_step

    def loss_on(device):
        trainer = Trainer(toys.net(), Data(samples, samples), task=Regress(), hooks=QUIET, steps=2, device=device)
        return trainer.fit()["val/loss"]

    assert loss_on("gpu") == pytest.approx(loss_on("cpu"), rel=1e-4)


def test_masks_from_training_to_predictions():
    make_scans("scans", count=6)
    model = ["model=custom", "model._target_=tests.toys.PixelNet"]
    run = train("data=masks", "data.root=scans", "task=segmentation", *model, "trainer.steps=2")
    for device in "gpu", "cpu":
        cli("predict", run, "scans/images", "--output", device, "--device", device, "--overlays", "--trust")
    assert np.array_equal(Image.open("gpu/0.png"), Image.open("cpu/0.png"))
    assert cli("eval", run, "--save", "rows.csv", "--trust") == 0


def test_boxes_in_photos_from_training_to_predictions():
    common = [*boxes.TINY, f"data.root={boxes.export('set', 'cvat voc')}", "trainer.channels_last=false"]
    common += ["optimizer=sgd", "trainer.steps=5", "task.max_boxes=5"]
    before = stand_in.waits.copy()
    on_device, on_cpu = (train(*common, f"trainer.device={device}") for device in ("gpu", "cpu"))
    assert_same(load(on_device)["model"], load(on_cpu)["model"], 1e-3)
    of_training = ("aligned_loss.py", "anchor_free.py", "splits.py", "suppression.py")
    assert not [place for place in stand_in.waits - before if any(name in place for name in of_training)]
    found = [trainkit.load(on_device, device=device)("set/JPEGImages/v01.png").boxes[0] for device in ("gpu", "cpu")]
    assert found[0].xyxy == pytest.approx(found[1].xyxy, abs=0.02)
    assert trainkit.load(on_device)("set/JPEGImages/v01.png", tile=True).plot()


def test_a_time_budget_and_unknown_inputs(monkeypatch):
    timed = time_budget._seconds_a_step
    monkeypatch.setattr(time_budget, "_seconds_a_step", lambda trainer, _: timed(trainer, 0) + 600)
    run = train(*DIGITS[1:], "trainer.time_budget=2h")
    assert summary(run)["step"] == 11
    assert trainkit.load(run)(torch.eye(8)[None].flip(1).roll(3, 1), unknown=True).unknown is not None


def test_find_lr_and_a_task_of_the_users_own():
    assert cli("find-lr", "model=mlp", "--steps", "30") == 0
    shutil.copy(Path(__file__).parents[2] / "examples/autoencoder.py", ".")
    own = ["task=custom", "task._target_=autoencoder.Denoise", "model=custom", "model._target_=autoencoder.Net"]
    run = train(*own, "trainer.steps=2")
    Image.new("L", (8, 8)).save("blank.png")
    assert cli("predict", run, "blank.png", "--output", "out", "--trust") == 0


def test_a_lightning_module_with_the_debugging_aids():
    from tests.tasks.test_lightning import OWN

    common = [*OWN, "+model.form=plateau", "trainer.overfit_batches=2", "+hooks=[norms]"]
    on_device, on_cpu = (train(*common, f"trainer.device={device}") for device in ("gpu", "cpu"))
    assert rows(on_device)[-1] == pytest.approx(rows(on_cpu)[-1], abs=1e-4)
    assert cli("predict", on_device, "--split", "val", "-o", "rows.csv", "--trust") == 0


def test_embeddings_and_audio_give_the_cpus_result():
    from tests.audio import making as audio
    from tests.embed import making as embed

    audio.make_clips("clips"), audio.make_whisper("whisper"), embed.make_embedder(), embed.make_pairs()
    clips = [*audio.SMALL, "data.root=clips", "trainer.steps=2", "trainer.precision=fp32", "model.spec_augment=false"]
    pairs = [*embed.SMALL, "data.root=pairs.jsonl", "trainer.micro_batch_size=4", "+hooks=[hard_negatives]"]
    for common, source in (clips, "clips/low/0.wav"), ([*clips, "probe=false"], "clips/low/0.wav"), (pairs, "a pear"):
        on_device = train(*common)
        assert rows(on_device)[-1] == pytest.approx(rows(train(*common, "trainer.device=cpu"))[-1], abs=1e-3)
        assert trainkit.load(on_device)(source) is not None

"""Tasks, inputs and outputs that no workflow has heard of."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import trainkit
from tests import toys
from tests.support import ROOT, assert_same, assert_same_run, cli, command, load, make_photos, summary, train
from trainkit import Interrupted, UsageError
from trainkit.metrics import Table
from trainkit.outputs import Classes
from trainkit.tasks import Classification

AUTOENCODER = ["task=custom", "task._target_=autoencoder.Denoise", "model=custom", "model._target_=autoencoder.Net"]
PHOTOS = ["data=folder", "data.root=photos", "data.image_size=16", "data.batch_size=8"]


@pytest.fixture
def autoencoder(monkeypatch):
    shutil.copy(ROOT / "examples/autoencoder.py", ".")
    monkeypatch.setattr(sys, "path", list(sys.path))
    make_photos("photos")
    return [*AUTOENCODER, *PHOTOS, "optimizer=adamw", "trainer.steps=9"]


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def run_onnx(path, **inputs):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    arrays = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    return dict(zip((output.name for output in session.get_outputs()), map(torch.from_numpy, arrays), strict=True))


def test_the_autoencoder_from_check_to_export(autoencoder, capsys):
    assert cli("check", *autoencoder) == 0 and Path("check.png").exists()
    toys.arm()
    with pytest.raises(Interrupted):
        train(*autoencoder, "+hooks.mishap._target_=tests.toys.Mishap", "run.dir=run")
    cli("resume", "run", "--trust")
    assert_same_run("run", train(*autoencoder))
    assert summary("run")["monitor"] == {"metric": "val/psnr", "mode": "max"}
    assert '<section id="restored">' in Path("run/report.html").read_text()

    capsys.readouterr()
    cli("eval", "run", "--json", "--trust", "--save", "all.npz")
    assert json.loads(capsys.readouterr().out)["val/psnr"] == summary("run")["best"]["value"]
    assert np.load("all.npz")["prediction"].shape[1:] == (3, 16, 16)

    with pytest.raises(UsageError, match="--top-k has no meaning"):
        cli("predict", "run", "photos/red", "--output", "out", "--trust", "--top-k", "2")
    assert cli("predict", "run", "photos/red", "--output", "out", "--trust") == 0
    predictor = trainkit.load("run", trust=True)
    written = torch.from_numpy(np.array(Image.open("out/3.png"))).permute(2, 0, 1)
    assert_same(written, predictor("photos/red/3.png"), 1)

    cli("export", "run", "--output", "model.onnx", "--trust")
    images = torch.randn(5, 3, 16, 16)
    assert_same(run_onnx("model.onnx", input=images), {"output": predictor.model(images)}, 1e-4)


def test_the_autoencoder_on_two_ranks_with_micro_batches(autoencoder):
    noiseless = [*autoencoder, "+task.noise=0"]
    command(
        "train", *noiseless, "trainer.processes=2", "trainer.micro_batch_size=3", "eval.batch_size=2", "run.dir=two"
    )
    alone = train(*noiseless, "eval.batch_size=2")
    assert_same(load("two")["model"], load(alone)["model"], 1e-4)
    assert summary("two")["best"]["value"] == pytest.approx(summary(alone)["best"]["value"], abs=0.01)
    (gallery,) = json.loads(Path("two/evaluations/val.json").read_text())["sections"]
    indices = [figure["index"] for figure in gallery["figures"]]
    assert indices == list(range(len(indices))) and len(indices) > 2


def test_a_search_follows_the_tasks_direction(autoencoder):
    search = ["search=optuna", "optimizer.lr=interval(0.0001,0.01)", "hydra.sweeper.n_trials=2", "run.dir=sweep"]
    command("train", "-m", *autoencoder, *search)
    best = max(summary(trial.parent)["best"]["value"] for trial in Path("sweep").glob("*/summary.json"))
    assert f"best_value: {best}" in Path("sweep/optimization_results.yaml").read_text()


class Headed(Classification):
    def __init__(self, classes):
        super().__init__(classes)
        self.head = nn.Linear(3, 3)

    def train_step(self, model, batch):
        return super().train_step(nn.Sequential(model, self.head), batch)

    def eval_step(self, model, batch):
        return super().eval_step(nn.Sequential(model, self.head), batch)


class ThroughTheHead(Classes):
    def run(self, model, task, batch):
        return task.head(model(batch))


def temperature_of(run):
    return getattr(trainkit.load(run, trust=True).output, "temperature", 1)


def test_a_head_in_the_task_is_never_left_out(monkeypatch):
    make_photos("photos")
    run = train(*PHOTOS, "model=mlp", "task=custom", f"task._target_={__name__}.Headed", "trainer.steps=3")
    for use in ["predict", run, "photos", "--output", "plain.csv"], ["export", run, "--output", "plain.pt2"]:
        with pytest.raises(UsageError, match=r"head\.weight.*Define Task\.output"):
            cli(*use, "--trust")
    assert not list(Path().glob("plain.*"))

    monkeypatch.setattr(Headed, "output", lambda self, info: ThroughTheHead(info.classes), raising=False)
    cli("resume", run, "trainer.steps=4", "--trust")
    run = run / "weights/final.pt"
    with pytest.raises(UsageError, match="--trust"):
        trainkit.load(run)
    cli("eval", run, "--save", "scored.csv", "--trust")
    cli("predict", run, "photos", "--output", "predicted.csv", "--trust")
    predicted = {row["path"]: float(row["confidence"]) for row in read_csv("predicted.csv")}
    for row in read_csv("scored.csv"):
        assert predicted[f"photos/{row['path']}"] == pytest.approx(float(row["confidence"]), abs=1e-5)
    cli("export", run, "--output", "model.pt2", "--trust")
    images, state = torch.randn(4, 3, 16, 16), torch.load(run)["task"]
    expected = F.linear(trainkit.load(run, trust=True).model(images), state["head.weight"], state["head.bias"])
    assert_same(torch.export.load("model.pt2").module()(images), expected / temperature_of(run), 1e-5)


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, prediction, target):
        return F.cross_entropy(prediction / self.temperature, target)


def test_the_parameters_of_a_loss_are_no_part_of_a_prediction():
    run = train("model=mlp", "task=supervised", f"+task.losses.own._target_={__name__}.Tempered", "trainer.steps=2")
    assert load(run)["task"]["losses.own.temperature"] != 1
    assert cli("export", run, "--output", "model.safetensors", "--trust") == 0


def sentences(collate, *overrides):
    data = ["data=custom", "data.train._target_=tests.toys.Sentences", "+data.val._target_=tests.toys.Sentences"]
    data += [f"+data.collate._target_=tests.toys.{collate}", "data.batch_size=4"]
    return train(*data, "model=custom", "model._target_=tests.toys.TokenNet", "trainer.steps=4", *overrides)


@pytest.mark.parametrize(
    ("collate", "task", "names"),
    [
        ("collate_ids", "classification", ["input"]),
        ("collate_tokens", "classification", ["ids", "mask"]),
        ("collate_dict", "supervised", ["ids", "mask"]),
        ("collate_dict", "classification", ["ids", "mask"]),
    ],
)
def test_integer_dict_and_dataclass_inputs_export_for_any_length(collate, task, names):
    run = sentences(
        collate,
        f"task={task}",
        "task.metrics=[roc_auc,{_target_:torchmetrics.classification.MulticlassRecall,num_classes:2}]",
    )
    assert 0 <= summary(run)["metrics"]["val/roc_auc"] <= 1
    cli("export", run, "--output", "model.onnx", "--trust")
    cli("export", run, "--output", "model.pt2", "--trust")
    ids = torch.randint(1, 20, (5, 13))
    ids[0, 4:] = 0
    inputs = dict(zip(names, (ids, ids > 0), strict=False))
    expected = trainkit.load(run, trust=True).model(ids).logits.detach() / temperature_of(run)
    assert_same(run_onnx("model.onnx", **inputs), {"scores": expected}, 1e-5)
    module = torch.export.load("model.pt2").module()
    assert_same(module(ids) if names == ["input"] else module(**inputs), expected, 1e-5)


def test_ready_batches_and_array_files_give_the_models_results():
    run = sentences("collate_tokens")
    tokens, _ = toys.collate_tokens([toys.Sentences()[number] for number in range(6)])
    scores = trainkit.load(run, trust=True)(tokens).logits
    np.savez("new.npz", ids=tokens.ids, mask=tokens.mask)
    np.savez("short.npz", ids=tokens.ids)
    assert cli("predict", run, "new.npz", "short.npz", "--output", "out.csv", "--trust") == 1
    found = [(row["row"], row["label"]) for row in read_csv("out.csv") if not row["problem"]]
    assert found == [(str(row), toys.Sentences.classes[number]) for row, number in enumerate(scores.argmax(1))]


class Words(trainkit.Input):
    """A letter is a token."""

    def __init__(self, length):
        self.length = length

    def read(self, sources):
        for source in sources:
            yield trainkit.Item(source, torch.tensor([ord(letter) % 19 + 1 for letter in source[: self.length]]))

    def prepare(self, items):
        return trainkit.Prepared(nn.utils.rnn.pad_sequence([item.value for item in items], batch_first=True), items)

    def example(self):
        return trainkit.Example(torch.ones(2, self.length, dtype=torch.long), {"input": {1: "letters"}})


def test_an_input_of_the_users_own():
    run = sentences("collate_ids", f"+data.input={{_target_:{__name__}.Words,length:5}}")
    predictor = trainkit.load(run, trust=True)
    logits = predictor.model(torch.tensor([[ord(letter) % 19 + 1 for letter in "train"]])).logits
    expected = (logits / temperature_of(run)).softmax(1).max()
    assert predictor("trainkit").confidence == pytest.approx(expected.item())
    cli("predict", run, "go", "trainkit", "--output", "out.csv", "--trust")
    assert float(read_csv("out.csv")[1]["confidence"]) == pytest.approx(expected.item(), abs=1e-5)
    assert cli("export", run, "--output", "model.pt2", "--trust") == 0


class Wrapped(nn.Conv2d):
    def __init__(self, num_classes: int):
        super().__init__(3, num_classes, 1)

    def forward(self, images):
        return {"logits": super().forward(images).mean((2, 3)), "other": images.sum()}


@pytest.mark.parametrize("task", ["classification", "supervised"])
def test_wrapped_scores_give_the_logged_accuracy(task):
    make_photos("photos/train")
    make_photos("photos/val", seed=1)
    model = ["model=custom", f"model._target_={__name__}.Wrapped"]
    run = train(*PHOTOS, *model, f"task={task}", "task.metrics=[accuracy]", "trainer.steps=5")
    cli("predict", run, "photos/val", "--output", "out.csv", "--trust")
    hits = [row["label"] == Path(row["path"]).parent.name for row in read_csv("out.csv")]
    assert np.mean(hits) == summary(run)["best"]["metrics"]["val/accuracy"]


class Listed(trainkit.Metric):
    update = state_dict = merge = lambda self, *_: None

    def compute(self):
        return {"listed": Table("<b>Mine</b>", {"name": ["<i>"], "value": torch.tensor([0.25])})}


class Drawing(trainkit.Task):
    def train_step(self, model, batch):
        return F.cross_entropy(model(batch[0]), batch[1])

    def metrics(self):
        return [Listed()]

    def draw(self, record):
        return {"first_input": record["input"][0].sigmoid()}


def test_a_tasks_tables_and_drawings_are_in_the_report_as_text():
    run = train("model=mlp", "task=custom", f"task._target_={__name__}.Drawing", "trainer.steps=1")
    page = (run / "report.html").read_text()
    assert "<h2>&lt;b&gt;Mine&lt;/b&gt;</h2>" in page and ">&lt;i&gt;</td><td>0.2500</td>" in page
    assert "<h2>First input</h2>" in page


def table():
    generator = torch.Generator().manual_seed(0)
    columns = [torch.randint(count, (40,), generator=generator) for count in (2, 7, 50)]
    return torch.utils.data.TensorDataset(torch.stack(columns, 1).to(torch.uint16), columns[0])


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(count, 2) for count in (2, 7, 50))

    def forward(self, rows):
        first, *others = (embedding(rows[:, column].long()) for column, embedding in enumerate(self.embeddings))
        return [first, sum(others)]


def test_a_table_of_categories_and_a_list_of_heads():
    model = ["model=custom", f"model._target_={__name__}.TwoHeads"]
    task = ["task=supervised", "+task.losses.first={loss:cross_entropy,prediction:prediction.0}"]
    run = train("data=custom", f"data.train._target_={__name__}.table", *model, *task, "trainer.steps=1")
    rows = table().tensors[0][:2]
    np.save("rows.npy", rows.numpy())
    cli("predict", run, "rows.npy", "--output", "out.jsonl", "--trust")
    found = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    first, second = trainkit.load(run, trust=True)(rows)
    assert [(row["prediction.0"], row["prediction.1"]) for row in found] == list(
        zip(first.tolist(), second.tolist(), strict=True)
    )
    cli("export", run, "--output", "model.pt2", "--trust")
    assert_same(torch.export.load("model.pt2").module()(rows), {"output_0": first, "output_1": second})

import os
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

from tests.audio.making import make_clips, make_whisper
from tests.detection import making as boxes
from tests.embed.making import make_pairs
from tests.support import cli, make_photos, make_scans, summary, train
from tests.text.making import make_decoder, make_encoder, make_texts
from trainkit import UsageError
from trainkit.assembly.components import SHARED_OPTIONS
from trainkit.config.application import BUILT_IN_CONFIGS, Application
from trainkit.config.overrides import normalise
from trainkit.foundations.catalog import BUILT_IN

SHIPPED = sorted(
    f"{path.parent.name}={path.stem}"
    for path in BUILT_IN_CONFIGS.glob("*/*.yaml")
    if path.parent.name not in ("shared", "search", "data", "experiment")  # test_shipped_choices.py has the last two
)
PHOTOS = ["data.root=photos", "data.image_size=32", "data.batch_size=4", "data.workers=0"]
NUMBERS = [*PHOTOS, "data.labels=numbers.csv"]
SCANS = ["data.root=scans", "model.pretrained=false", "model.name=resnet10t"]
LABELLED = ["data.root=texts/labelled.csv", "model.name=encoder"]
BOOK = ["data.root=texts/book.txt", "task.max_tokens=4"]
OF_TEXT = {
    "model=hf": ["data=labelled_text", "task=text_classification", *LABELLED],
    "task=text_classification": ["data=labelled_text", "model=hf", *LABELLED],
    "task=token_classification": ["data=entities", "model=hf", "data.root=texts/tagged.conll", "model.name=encoder"],
    **dict.fromkeys(("task=embed", "hooks=hard_negatives"), ("experiment=embed", "data.root=pairs.jsonl", LABELLED[1])),
    "task=dpo": ["data=preferences", "model=hf", "data.root=texts/pairs.jsonl", "model.name=decoder"],
    "model=gpt": ["data=corpus", "task=language_model", *BOOK],
    "task=language_model": ["data=corpus", "model=gpt", *BOOK],
}
BOXES = ["data.root=boxes", "data.image_size=32", "model.pretrained=false"]
SMALL_DETECTOR = [*BOXES, "model.name=test_resnet"]
OF_BOXES = {
    "model=anchor_free": ["data=boxes", "task=detection", *SMALL_DETECTOR],
    "task=detection": ["data=boxes", "model=anchor_free", *SMALL_DETECTOR],
    "model=torchvision_detector": ["data=boxes", "task=detection", *BOXES, "optimizer.lr=1e-4"],
    "model=hf_detector": ["data=boxes", "task=detection", *BOXES, "model.name=./detr", "optimizer.lr=1e-4"],
    "model=dfine": ["data=boxes", "task=detection", *BOXES, "model.name=./d_fine", "optimizer.lr=1e-4"],
}
NEEDS = {
    **OF_TEXT,
    **OF_BOXES,
    "task=regression": ["data=regression", *NUMBERS],
    "model=fpn": ["task=segmentation", "data=masks", *SCANS],
    "task=segmentation": ["model=fpn", "data=masks", *SCANS],
    "model=timm": ["model.pretrained=false", "model.name=test_resnet"],
    "model=custom": ["model._target_=tests.toys.net", "data=custom", "data.train._target_=tests.toys.points"],
    "task=module": [
        "model=custom",
        "model._target_=tests.toys.SelfTraining",
        "data=custom",
        "data.train._target_=tests.toys.points",
    ],
    "model=whisper": ["data=audio", "data.root=clips", "model.name=whisper"],
    "model=generator": ["task=gan"],
    "task=gan": ["model=generator"],
    "task=simclr": ["data.views=2", "task.width=10"],
    "task=distill": ["task.teacher=teacher"],
    "task=custom": ["task._target_=trainkit.tasks.Supervised"],
    "optimizer=custom": ["optimizer._target_=torch.optim.Adagrad"],
    "schedule=custom": ["schedule._target_=torch.optim.lr_scheduler.LinearLR"],
}


def config(*overrides, **where):
    return Application(**where).job(normalise(overrides, multirun=False)).config


@pytest.mark.parametrize("choice", SHIPPED)
def test_every_shipped_config_composes_and_trains(choice):
    make_scans("scans", count=5)
    names = [path.relative_to(Path("photos").absolute()) for path in make_photos("photos", count=3).glob("*/*")]
    Path("photos/numbers.csv").write_text("\n".join(f"{name},{name.stem}" for name in names))
    if choice in OF_TEXT:
        make_texts("texts")
        make_encoder("encoder")
        make_pairs()
    if choice == "task=dpo":
        make_decoder("decoder")
    if choice == "model=whisper":
        make_clips("clips", count=4)
        make_whisper("whisper")
    if choice in OF_BOXES:
        boxes.export("boxes", "roboflow yolo", boxes.scenes(train=3, val=2))
    if choice == "model=hf_detector":
        boxes.published("detr")
    if choice == "model=dfine":
        boxes.published("d_fine")
    if choice.endswith("distill"):
        train("model=mlp", "trainer.steps=1", "run.dir=teacher")
    run = train(
        f"+{choice}" if choice.startswith("hooks") else choice,
        *NEEDS.get(choice, ()),
        "trainer.steps=2",
        "trainer.precision=fp32",
        "trainer.compile=false",
    )
    assert summary(run)["status"] == "finished"


@pytest.mark.parametrize("kind", ["model", "data", "task", "optimizer", "schedule", "hook"])
def test_describe_prints_the_shipped_defaults_with_comments(kind, capsys):
    for name in BUILT_IN[kind]:
        cli("describe", kind, name)
        text = capsys.readouterr().out
        chosen = Application().compose([f"hooks=[{name}]" if kind == "hook" else f"{kind}={name}"])
        shipped = OmegaConf.to_container(chosen.hooks[name] if kind == "hook" else chosen[kind])
        described, lines = yaml.safe_load(text), text.splitlines()
        assert described.keys() == shipped.keys(), name
        differing = {key for key in shipped if (shipped[key] or None) != (described[key] or None)}
        assert differing <= ({"batch_size", "train", "workers"} if kind in SHARED_OPTIONS else set()), name
        assert all(lines[n - 1].startswith("#") for n, line in enumerate(lines) if line and line[0] != "#"), name


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("optimizer.lrr=1", r"Unknown key optimizer\.lrr\. Did you mean optimizer\.lr\?"),
        ("+optimizer.lrr=1", r"Unknown key optimizer\.lrr\. Did you mean optimizer\.lr\?"),
        ("optimizer.lr=abc", r"optimizer\.lr must be a number.*'abc'"),
        ("model=cnnn", r"Did you mean model=cnn\?"),
        ("data.batch_size=0", r"data\.batch_size must be a whole number, at least 1"),
        ("model._target_=cnnn", r"model\._target_.*Did you mean cnn\?"),
        ("model._target_=torch.nn.Linaer", r"Did you mean torch\.nn\.Linear\?"),
        ("model._target_=nowhere.Net", "no module 'nowhere'"),
        ("+trainer.epoch=3", r"Did you mean trainer\.epochs\?"),
        ("+tariner.epochs=3", r"Did you mean trainer\?"),
        ("epochs=3", r"Did you mean trainer\.epochs\?"),
        ("modle=mlp", r"Did you mean model\?"),
        ("hooks.ema.decay=0.9", r"\+hooks=\[ema\]"),
        ("+hooks=[emma]", "Did you mean hooks=ema"),
        ("+hooks.best.comapre=1", r"Did you mean hooks\.best\.compare\?"),
        ("model=custom", r"model\._target_ has no value"),
        ("data=folder", r"data\.root has no value"),
        ("seed=1,2", "Add -m"),
        ("eval.every=3", "written like 2epochs or 500steps"),
        ("trainer.epochs=1 trainer.steps=1", "Set one of"),
        ("hydra.run.dir=x", r"Use run\.dir"),
        ("optimizer.lr", "For a setting, write key=value"),
        ("optimizer.lr=${nothing}", "nothing"),
        ("model.hidden=[1", "Cannot read the override"),
        ("imports=[nowhere]", "no module 'nowhere'"),
        ("optimizer=custom optimizer._target_=torch.optim.SGD optimizer.lr=-1", "Invalid learning rate"),
    ],
)
def test_mistakes_are_refused_in_a_few_lines(overrides, message):
    with pytest.raises(UsageError, match=message) as refusal:
        cli("train", *overrides.split())
    assert len(str(refusal.value).splitlines()) <= 4 and not list(Path().iterdir())


@pytest.mark.parametrize(
    "name", ["a b", "a=b", "[x]", "a,b", "(1)", "été 猫", "1e5", "it's", "a\\b", "${x}", "true", "#1"]
)
def test_paths_work_as_typed(name):
    Path(name).mkdir()
    found = config("data=folder", f"data.root={name}", f"+data.other=./{name}/file", f"run.dir={name}/run")
    assert (found["data"]["root"], found["data"]["other"]) == (str(Path(name).absolute()), f"./{name}/file")
    assert found["run"]["dir"] == str(Path(name, "run").absolute())
    assert config("run.dir=~/x")["run"]["dir"] == f"{os.environ['HOME']}/x"


def test_overriding_epochs_or_steps_clears_the_other():
    lengths = config("experiment=fashion", "trainer.steps=5")["trainer"]
    assert (lengths["epochs"], lengths["steps"]) == (None, 5)


def test_hooks_are_added_changed_and_removed_in_any_order():
    hooks = config("hooks.ema.decay=0.5", "+hooks=ema", "~hooks.tensorboard", "+hooks=[early_stop,best]")["hooks"]
    assert set(hooks) == {"console", "best", "ema", "early_stop"} and hooks["ema"]["decay"] == 0.5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_users_files_win_however_they_are_saved(encoding):
    texts = {
        "optimizer/sgd.yaml": "_target_: sgd\nlr: 1e-3",
        "experiment/mine.yaml": "# @package _global_\r\nrun:\r\n  name: café",
        "config.yaml": "defaults: [base, _self_]\nseed: 7",
    }
    for name, text in texts.items():
        Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
        Path("conf", name).write_bytes(text.encode(encoding))
    found = config("experiment=mine", config_dir="conf")
    assert (found["optimizer"]["lr"], found["run"]["name"], found["seed"]) == (0.001, "café", 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1", r"defaults: \[base, _self_\]"),
        ("a:\n\tb: 1", "line 2 is not valid YAML"),
        ("a: 1\na: 2", "duplicate key"),
    ],
)
def test_a_faulty_file_is_explained(text, message):
    Path("mine.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        config(config_dir=".", config_name="mine")

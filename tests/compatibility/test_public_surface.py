"""What the user docs showed at the last release is still there. A deliberate break edits surface.yaml."""

from pathlib import Path

import pytest
import yaml

import trainkit
from tests import toys
from tests.compatibility.stored import RUN, Fixture, printed, unpacked
from tests.compatibility.surface import SURFACE, describe
from tests.support import QUIET

# Each under an event in which the docs say that it holds something.
TRAINER_MEMBERS = {
    "before_train": ["model", "task", "optimizer", "optimizers", "config", "rank", "world_size", "device", "run_dir"],
    "prepare_batch": ["batch", "split"],
    "after_step": ["step", "epoch", "total_steps", "steps_per_epoch", "indices", "skipped"],
    "after_eval_step": ["record"],
    "after_eval": ["metrics"],
    "on_log": ["logged"],
}


def test_every_documented_name_is_still_there():
    found = describe()
    released = yaml.safe_load(SURFACE.read_text())
    assert [
        (place, name) for place, names in released.items() for name in names if name not in found.get(place, ())
    ] == []


def test_a_subclass_needs_only_the_documented_methods():
    assert trainkit.Metric.__abstractmethods__ == {"update", "state_dict", "merge", "compute"}
    for base in trainkit.Hook, trainkit.Input, trainkit.Output, trainkit.Task:
        assert not getattr(base, "__abstractmethods__", ())


def test_errors_are_caught_as_before():
    assert issubclass(trainkit.Interrupted, SystemExit)
    assert issubclass(trainkit.UsageError, Exception)
    assert issubclass(trainkit.TrainingError, Exception)


def test_the_trainer_shows_its_members():
    data = trainkit.Data(toys.points(), toys.points(), classes=["a", "b", "c"])
    trainer = trainkit.Trainer(toys.net(), data, hooks=QUIET, steps=2)
    seen = {}
    for event, names in TRAINER_MEMBERS.items():
        trainer.on(event, lambda trainer, names=names: seen.update({name: getattr(trainer, name) for name in names}))
    trainer.fit()
    for names in TRAINER_MEMBERS.values():
        assert [name for name in names if seen.get(name) is None] == []


@pytest.mark.parametrize(
    ("kind", "image", "attributes"),
    [
        ("folder", "photos/red/0.png", {"label", "labels", "confidence", "probabilities"}),
        ("masks", "scans/images/0.png", {"mask", "classes"}),
    ],
)
def test_a_predictor_and_its_results(kind, image, attributes):
    Fixture.read(unpacked("format-1") / kind).unpack("finished")
    predictor = trainkit.load(RUN, trust=True)
    assert set(dir(predictor)) >= {"model", "classes"}
    for result in predictor(image), *predictor([Path(image)]):
        assert set(dir(result)) >= attributes


@pytest.mark.parametrize("flags", ["--version", "--help", "-h", "-sc install=bash", "--shell-completion install=zsh"])
def test_flags_without_a_command(flags, monkeypatch):
    monkeypatch.setattr("sys.argv", ["trainkit"])
    assert "trainkit" in printed(*flags.split())


def test_kinds_of_components():
    kinds = ["model", "data", "dataset", "transform", "task", "loss", "metric", "optimizer", "schedule", "hook"]
    for kind in [*kinds, "input", "output"]:
        assert callable(trainkit.register(kind, "unused"))

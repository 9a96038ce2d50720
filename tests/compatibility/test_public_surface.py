"""Everything that docs/extending.md calls public, and that was released, is still there. Additions are allowed."""

import importlib
from pathlib import Path

import pytest
import yaml

import trainkit
from tests import toys
from tests.compatibility.stored import HERE, RUN, Fixture, printed
from tests.compatibility.surface import SURFACE, arguments_of, find, flags_of, keys_of
from tests.support import QUIET
from trainkit.foundations import registry

RELEASED = yaml.safe_load(SURFACE.read_text())

# The trainer takes these as **settings, so no signature shows them.
SETTINGS = {
    "seed": 0,
    "epochs": None,
    "steps": 2,
    "time_limit": None,
    "device": "cpu",
    "threads": None,
    "micro_batch_size": None,
    "precision": "fp32",
    "clip_norm": None,
    "compile": False,
    "channels_last": "auto",
    "sync_bn": False,
    "tf32": True,
    "deterministic": False,
    "on_nonfinite": "stop",
    "max_skipped": 25,
    "eval_every": "1epochs",
    "eval_batch_size": None,
    "eval_autocast": False,
    "eval_save": (),
    "log_every": "50steps",
    "checkpoint_every": "1epochs",
    "checkpoint_keep": 2,
    "monitor_metric": None,
    "monitor_mode": None,
}
# Each under an event in which the docs say that it holds something.
TRAINER_MEMBERS = {
    "before_train": ["model", "task", "optimizer", "optimizers", "config", "rank", "world_size", "device", "run_dir"],
    "prepare_batch": ["batch", "split"],
    "after_step": ["step", "epoch", "total_steps", "steps_per_epoch", "indices", "skipped"],
    "after_eval_step": ["record"],
    "after_eval": ["metrics"],
    "on_log": ["logged"],
}


def assert_takes(found, released):
    """Every call that worked still works, and means the same."""
    for name, facts in released.items():
        assert name in found, f"{name} is gone"
        now = found[name]
        assert now["kind"] in (facts["kind"], "positional_or_keyword"), f"{name} has become {now['kind']}"
        for fact in facts.keys() - {"kind"}:
            assert now.get(fact) == facts[fact], f"the {fact} of {name} has changed"
    for name in found.keys() - released.keys() - {"*", "**"}:
        assert "default" in found[name], f"the new argument {name} must be optional"


@pytest.mark.parametrize("name", RELEASED["names"])
def test_exported_names(name):
    module = importlib.import_module(name)
    for exported in RELEASED["names"][name]:
        assert exported in module.__all__
        assert hasattr(module, exported)


@pytest.mark.parametrize("path", RELEASED["signatures"])
def test_arguments(path):
    assert_takes(arguments_of(find(path)), RELEASED["signatures"][path])


@pytest.mark.parametrize("base", RELEASED["members"])
def test_members_of_base_classes(base):
    found = getattr(trainkit, base)
    assert set(dir(found)) >= set(RELEASED["members"][base])
    # A new abstract method would break every subclass.
    abstract = {"update", "state_dict", "merge", "compute"} if base == "Metric" else set()
    assert set(getattr(found, "__abstractmethods__", ())) <= abstract


def test_errors_are_caught_as_before():
    assert issubclass(trainkit.Interrupted, SystemExit)
    assert issubclass(trainkit.UsageError, Exception)
    assert issubclass(trainkit.TrainingError, Exception)


def test_the_trainer_takes_its_settings_and_shows_its_members():
    data = trainkit.Data(toys.points(), toys.points(), classes=["a", "b", "c"])
    trainer = trainkit.Trainer(toys.net(), data, hooks=QUIET, **SETTINGS)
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
    Fixture.read(HERE / "format-1" / kind).unpack("finished")
    predictor = trainkit.load(RUN, trust=True)
    assert set(dir(predictor)) >= {"model", "classes"}
    for result in predictor(image), *predictor([Path(image)]):
        assert set(dir(result)) >= attributes


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands_and_flags(command):
    with pytest.raises(SystemExit, match=r"^0$"):
        printed(command, "--help")
    found, released = flags_of(command), RELEASED["commands"][command]
    for flag, facts in released.items():
        assert flag in found
        now = found[flag]
        assert (now["values"], now["default"]) == (facts["values"], facts["default"]), flag
        assert facts["required"] or not now["required"], flag
        if "choices" in now:
            assert set(now["choices"]) >= set(facts.get("choices", ["anything"])), flag
    assert [flag for flag in found if flag not in released and found[flag]["required"]] == []


@pytest.mark.parametrize("flags", ["--version", "--help", "-h", "-sc install=bash", "--shell-completion install=zsh"])
def test_flags_without_a_command(flags, monkeypatch):
    monkeypatch.setattr("sys.argv", ["trainkit"])
    assert "trainkit" in printed(*flags.split())


@pytest.mark.parametrize("choice", RELEASED["config"], ids=lambda choice: choice or "defaults")
def test_config_keys(choice):
    if choice == "search=optuna":
        pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    assert keys_of(*choice.split()) >= set(RELEASED["config"][choice])


@pytest.mark.parametrize("component", RELEASED["components"])
def test_components(component):
    kind, name = component.split()
    released = RELEASED["components"][component]
    assert name in registry.names(kind)
    for target in name, released["path"]:  # a stored config may hold either
        found = registry.resolve(kind, target, "_target_")
        if "arguments" in released:
            assert_takes(arguments_of(found), released["arguments"])


def test_kinds_of_components():
    kinds = ["model", "data", "dataset", "transform", "task", "loss", "metric", "optimizer", "schedule", "hook"]
    for kind in [*kinds, "input", "output"]:
        assert callable(trainkit.register(kind, "unused"))

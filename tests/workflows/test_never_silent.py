"""Ordinary situations in which a run would be wrong without a word."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests import toys
from tests.support import QUIET, cli, load, make_photos, summary, train, write_image
from trainkit import Data, Trainer, TrainingError
from trainkit.tasks import Classification


class Counted(nn.Sequential):
    def __init__(self, classes: int = 1):
        super().__init__(nn.Flatten(), nn.Linear(64, classes))


def test_a_model_whose_classes_argument_is_a_count_gets_the_count():
    run = train("model=custom", f"model._target_={__name__}.Counted", "trainer.steps=1")
    assert load(run)["model"]["1.bias"].shape == (10,)


def test_extending_a_cosine_run_names_the_jump_in_the_rate():
    run = train("model=mlp", "trainer.steps=10")
    cli("resume", run, "trainer.steps=20")
    before = 0.1 * (1 + math.cos(math.pi * 9 / 10)) / 2
    assert f"from {before:.3g} to 0.05." in summary(run)["warnings"][0]


def test_check_names_the_copy_that_makes_a_leak(capsys):
    make_photos("photos/train", count=2)
    make_photos("photos/val", count=2, seed=1)
    for name in *(f"train/red/copy{number}" for number in range(6)), "val/blue/leak":
        write_image(Path("photos", f"{name}.png"), np.zeros((24, 24, 3)))
    cli("check", "data=folder", "data.root=photos", "data.image_size=8", "model=mlp", "data.keep_copies=true")
    assert "val/blue/leak.png" in capsys.readouterr().out


def test_the_default_pictures_never_replace_the_users_own():
    small = ["model=mlp", "~hooks.tensorboard"]
    for name, arguments in ("check", []), ("find-lr", ["--steps", "30"]):
        write_image(f"{name}.png", np.zeros((2, 2)))
        mine = Path(f"{name}.png").read_bytes()
        for _ in range(2):
            cli(name, *small, *arguments)
        assert Path(f"{name}.png").read_bytes() == mine
        assert {path.name for path in Path().glob(f"{name}*")} == {f"{name}.png", f"{name}-2.png"}


def test_a_task_whose_own_value_turns_non_finite_is_not_saved():
    class Spoiled(Classification):
        def __init__(self):
            super().__init__(["a", "b", "c"])
            self.register_buffer("average", torch.zeros(()))

    trainer = Trainer(toys.net(), Data(toys.points()), task=Spoiled(), hooks=QUIET, run_dir="run", epochs=3)
    trainer.on("after_step", lambda _: trainer.task.average.fill_(math.nan if trainer.step > 1 else 0))
    with pytest.raises(TrainingError, match=r"task\.average"):
        trainer.fit()
    assert load("run", "checkpoints/last.pt")["task"]["average"] == 0


def test_tensorboard_writes_to_a_folder_whose_name_is_not_utf8():
    folder = Path(b"caf\xe9".decode(errors="surrogateescape"))
    Trainer(toys.net(), Data(toys.points()), hooks={"console": None}, run_dir=folder, steps=2).fit()
    assert next(folder.glob("tensorboard/events.*")).stat().st_size > 100

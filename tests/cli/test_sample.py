"""tests/docs trains on each of these data sets."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import cli
from trainkit import UsageError
from trainkit.config.from_path import with_recipe
from trainkit.foundations.catalog import SAMPLE_DATA


@pytest.mark.parametrize("task", [task for task in SAMPLE_DATA if task not in ("finetune", "gan", "simclr")])
def test_train_recognises_the_sample_as_its_task(task, capsys):
    cli("sample", task, "new/set")
    assert f"train experiment={task} data.root=new/set" in capsys.readouterr().out
    assert with_recipe(["new/set"], "train")[0] == f"experiment={task}"


def test_the_boxes_fit_their_shapes():
    cli("sample", "detect", "set")
    for labels in Path("set/test/labels").iterdir():
        is_dark = np.asarray(Image.open(f"set/test/images/{labels.stem}.jpg").convert("L")) < 165
        for _, x, y, width, height in np.loadtxt(labels, ndmin=2) * 256:
            top, left = round(y - height / 2), round(x - width / 2)
            inside = is_dark[top : top + round(height), left : left + round(width)]
            assert inside.any(0).mean() > 0.9 and inside.any(1).mean() > 0.9
            inside[:] = False
        assert is_dark.mean() < 0.001


def test_a_folder_with_files_is_left_alone():
    Path("mine").mkdir()
    Path("mine/train.csv").write_text("precious")
    for place in "mine", "mine/train.csv":
        with pytest.raises(UsageError, match="Name a new folder"):
            cli("sample", "text_classify", place)
    assert Path("mine/train.csv").read_text() == "precious"
    with pytest.raises(UsageError, match="Did you mean detect"):
        cli("sample", "detection", "other")

"""`trainkit train PATH` and `trainer.time_budget`."""

import re
import shlex
from pathlib import Path

import pytest
import torch

from tests import toys
from tests.audio.making import make_clips
from tests.data.shards.making import png, write_parquet, write_tar
from tests.deploy.making import IMAGES
from tests.detection.making import LAYOUTS, export
from tests.support import (
    SHARED,
    assert_same_run,
    cli,
    command,
    load,
    make_photos,
    make_scans,
    needs_shared,
    rows,
    summary,
    train,
)
from tests.text import making
from trainkit import Interrupted, UsageError
from trainkit.config.from_path import with_recipe
from trainkit.optim import Schedule
from trainkit.workflows import time_budget

CHAT = [making.user("hello"), making.assistant("hi")]


def chosen(path):
    return " ".join(with_recipe([str(path)], "train")[:-1])


def listed(*cells, title):
    make_photos("set", ["all"], count=len(cells))
    making.write_csv("set/labels.csv", [(f"all/{n}.png", cell) for n, cell in enumerate(cells)], ("file", title))
    return "set"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_are_recognised_in_every_layout(layout):
    assert chosen(export("set", layout)) == "experiment=detect"


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: make_photos("set"), "experiment=probe"),
        (lambda: make_scans("set"), "experiment=segment"),
        (lambda: make_clips("set"), "experiment=audio"),
        (lambda: listed("cat", "dog", "cat", title="species"), "experiment=probe data=manifest"),
        (lambda: listed(1.5, 2.25, 3, title="weight"), "experiment=regress"),
        (lambda: listed(1.5, "N/A", 3, title="weight"), "experiment=regress"),
        (lambda: making.make_texts(Path("set")) / "labelled.csv", "experiment=text_classify"),
        (lambda: making.make_texts(Path("set")) / "tagged.conll", "experiment=ner"),
        (lambda: making.make_texts(Path("set")) / "book.txt", "experiment=char_gpt"),
    ],
)
def test_the_recipe_follows_from_the_files(make, expected):
    assert chosen(make()) == expected


@pytest.mark.parametrize(
    ("row", "experiment"),
    [
        ({"messages": CHAT}, "sft"),
        ({"Instruction": "a", "Output": "b"}, "sft"),
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, "dpo"),
        ({"query": "a", "positive": "b"}, "embed"),
        ({"tokens": ["a"], "ner_tags": ["O"]}, "ner"),
        ({"text": "a b", "label": [[0, 1, "X"]]}, "ner"),
        ({"premise": "a", "hypothesis": "b", "label": "yes"}, "text_classify"),
        ({"text": "a", "label": "yes", "words": 1}, "text_classify"),
        ({"messages": CHAT, "tokens": 9}, "sft"),
        ({"text": "a"}, "char_gpt"),
    ],
)
def test_the_recipe_follows_from_the_columns(row, experiment):
    making.write_jsonl("rows.jsonl", [row] * 3)
    assert chosen("rows.jsonl") == f"experiment={experiment}"


def test_a_table_as_people_save_it_is_recognised():
    Path("Tickets.CSV").write_text("\ufeffTickets of May\n\nText;Label\nit broke;bug\n\nthanks, all;praise\n")
    assert chosen("Tickets.CSV") == "experiment=text_classify"


def test_shards_are_recognised_as_they_are_published():
    write_parquet("train.parquet", {"image": [{"bytes": png(0), "path": "0.png"}], "label": [0]})
    write_tar("texts.tar", [("0.txt", "a pear"), ("0.cls", "1")])
    assert chosen("train.parquet") == "experiment=probe data=shards"
    assert chosen("texts.tar") == "experiment=text_classify data=shards"
    Path("train.parquet").write_text("no table")
    with pytest.raises(UsageError, match="is damaged"):
        chosen("train.parquet")


def test_a_competitions_folder_trains_as_it_is():
    make_photos("set", ["train", "test"], count=10)
    making.write_csv("set/train.csv", [(n, "ab"[n % 2]) for n in range(10)], ("image_id", "label"))
    making.write_csv("set/test.csv", [(n,) for n in range(10)], ("image_id",))
    making.write_csv("set/sample_submission.csv", [(n, "a") for n in range(10)], ("image_id", "label"))
    expected = ["experiment=probe", "data=manifest", "data.labels=../train.csv", "data.root=set/train"]
    assert with_recipe(["set"], "train") == with_recipe(["set", "data.labels=train.csv"], "train") == expected
    assert load(train(*IMAGES[1:], *expected[1:], "trainer.steps=1"))["data"]["classes"] == ["a", "b"]


def test_other_files_do_not_take_the_place_of_the_data():
    making.write_csv("texts/train.csv", making.labelled())
    make_photos("texts", ["figures"], count=2)
    assert chosen("texts") == "experiment=text_classify"
    with pytest.raises(UsageError, match="no labels"):
        chosen("texts/figures")
    making.write_csv(make_photos("set") / "credits.csv", [("red/0.png", "Ann")], ("file", "photographer"))
    with pytest.raises(UsageError, match=r"(?s)several recipes.*class folders"):
        chosen("set")


def test_columns_that_are_named_decide_the_recipe():
    making.write_csv("rows.csv", making.labelled(), ("ticket", "team"))
    named = ["data.text_column=ticket", "data.label_column=team"]
    assert with_recipe(["rows.csv", *named], "train")[0] == "experiment=text_classify"
    assert with_recipe([listed(1, 2, 3, title="cells"), "data.targets=cells"], "train")[0] == "experiment=regress"


def test_in_a_project_the_printed_command_names_the_config(capsys):
    Path("conf").mkdir()
    Path("conf/config.yaml").write_text("defaults: [base, _self_, override data: folder]\nseed: 77\n")
    assert cli("train", make_photos("set"), "--cfg", "job") == 0
    shown = capsys.readouterr()
    assert "train --config-name base experiment=probe" in shown.err and "seed: 77" not in shown.out
    assert cli("train", "set", "-cd", "conf", "-cn", "config", "--cfg", "job") == 0
    assert "probe: true" not in capsys.readouterr().out


@needs_shared
def test_every_real_set_is_recognised():
    expected = {"aquarium": "detect", "arguments": "dpo", "banking77": "text_classify", "bccd": "detect", "e2e": "sft"}
    expected |= {"camvid": "segment", "flowers": "probe", "fsdd": "audio", "ncbi": "ner", "shakespeare": "char_gpt"}
    assert {name: chosen(SHARED / name).removeprefix("experiment=") for name in expected} == expected


def test_two_recipes_that_fit_are_both_listed():
    output = command("train", listed(1, 2, 3, title="cells"), "seed=3", status=2).output
    assert "experiment=probe data=manifest data.root=set seed=3" in output
    assert "experiment=regress data.root=set seed=3" in output and not Path("runs").exists()


@pytest.mark.parametrize(("typed", "message"), [(["nowhere"], "no file or folder"), ([".", ".."], "one path")])
def test_a_wrong_path_is_refused(typed, message):
    with pytest.raises(UsageError, match=message):
        cli("train", *typed)


def test_the_printed_command_gives_the_same_run(texts, capsys):
    path = Path("my tickets, v=2.csv")
    path.write_bytes((texts / "labelled.csv").read_bytes())
    rest = [f"model.name={texts}/encoder", "trainer.steps=2"]
    assert cli("check", path, *rest) == 0
    capsys.readouterr()
    assert cli("train", path, *rest) == 0
    (printed,) = re.findall(r"The full command is:\n(.*)", capsys.readouterr().out)
    assert cli(*(words := shlex.split(printed))[words.index("train") :]) == 0
    assert_same_run("runs/text_classify", "runs/text_classify-2")


@pytest.fixture
def budgeted(photos, monkeypatch):
    """A step counts as ten minutes, so that no test depends on the machine's speed."""
    timed = time_budget._seconds_a_step
    monkeypatch.setattr(time_budget, "_seconds_a_step", lambda trainer, _: timed(trainer, 0) + 600)
    return [*IMAGES, f"data.root={photos}", "data.erase=0.5", "+hooks=[ema]"]


def test_a_budget_fixes_the_steps_and_leaves_no_other_trace(budgeted):
    mishap = "+hooks.mishap._target_=tests.toys.Mishap"
    typed = [*budgeted, mishap, "trainer.time_budget=3h", "schedule.warmup=5epochs", "run.dir=broken"]
    toys.arm()
    with pytest.raises(Interrupted):
        train(*typed)
    config = load(train(*typed))["config"]
    assert (config["trainer"]["steps"], config["trainer"]["time_budget"]) == (17, None)
    assert config["schedule"]["warmup"] == "9steps"  # half of the usual ten epochs
    assert_same_run("broken", train(*budgeted, mishap, "trainer.steps=17", "schedule.warmup=9steps"))
    with pytest.raises(UsageError, match="time_budget"):
        cli("resume", "broken", "--trust", "trainer.time_budget=4h")


def test_a_schedule_of_epochs_is_fitted_into_the_budget(budgeted, capsys):
    stepped = [*budgeted, "schedule=step", "schedule.milestones=[5,8]", "log.every=1steps"]
    for _ in range(2):  # the second time finds it finished
        train(*stepped, "trainer.time_budget=3h", "run.dir=run")
    (printed,) = re.findall(r"budget allows (.*)\.", capsys.readouterr().out)
    assert_same_run("run", train(*stepped, *printed.split()))
    rates = [value for row in rows("run") for key, value in row.items() if key.endswith("lr")]
    assert [round(rate / rates[0], 2) for rate in rates] == [1] * 9 + [0.1] * 5 + [0.01] * 3


@pytest.mark.parametrize("steps", [20, 400])
def test_a_torch_scheduler_is_played_faster_or_slower(steps):
    schedule = Schedule(torch.optim.lr_scheduler.StepLR, step_size=5, per_epoch=True, planned_steps=100)
    schedule.bind(torch.optim.SGD([torch.zeros(1)], lr=1), steps, 10)
    assert [schedule.factor(step) for step in range(steps)] == [1] * (steps // 2) + [0.1] * (steps // 2)


def test_a_budget_that_is_too_short_is_refused_with_the_time_needed(budgeted):
    with pytest.raises(UsageError, match=r"too short.* need 1 ?h.* Raise it to 7[23]\d\ds"):
        train(*budgeted, "trainer.time_budget=10min")
    assert not Path("runs").exists()


@pytest.mark.parametrize("other", [["trainer.epochs=2"], ["-m", "seed=0,1"]])
def test_a_budget_is_refused_where_it_cannot_apply(other):
    with pytest.raises(UsageError, match="time_budget"):
        cli("train", "trainer.time_budget=1min", *other)


def test_two_ranks_agree_on_the_steps(photos):
    stops = ["+hooks=[early_stop]", "hooks.early_stop.patience=1", "trainer.time_budget=2min", "run.dir=run"]
    command("train", *IMAGES, f"data.root={photos}", "trainer.processes=2", "trainer.micro_batch_size=5", *stops)
    assert summary("run")["status"] == "early_stopped" and load("run")["config"]["trainer"]["steps"] > 40

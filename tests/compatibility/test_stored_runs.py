"""Runs that a release made must open, report, predict and continue as they did under it."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open

from tests.compatibility.stored import (
    RUN,
    STATES,
    Fixture,
    in_every_format,
    printed,
    ranking,
    relocate,
    report_sections,
    runs_in,
    unpacked,
)
from tests.support import assert_same, cli, command, load, rows, summary
from trainkit import UsageError

FOLDERS = [path.parent for path in in_every_format("*/fixture.json")]
ROUNDING = 1e-4
in_both_states = pytest.mark.parametrize("state", STATES)


@pytest.fixture(params=FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def fixture(request):
    return Fixture.read(request.param)


def assert_holds(found, stored, tolerance=ROUNDING, where="result"):
    """Everything stored is there, with numbers up to rounding. A mapping may have gained keys."""
    if isinstance(stored, dict):
        stored = {
            f"{key}_loss" if key.endswith("/dice") and key not in found else key: one for key, one in stored.items()
        }
        assert stored.keys() <= found.keys(), where
        for key, value in stored.items():
            assert_holds(found[key], value, tolerance, f"{where}.{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), where
        for index, value in enumerate(stored):
            assert_holds(found[index], value, tolerance, f"{where}[{index}]")
    elif isinstance(stored, float):
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance), where
    else:
        assert found == stored, where


def assert_ends_as_released(fixture):
    """The released code continued the interrupted run to exactly the finished one."""
    finished = fixture.folder / "finished"
    names = [run.relative_to(finished) for run in runs_in(finished)]
    assert [run.relative_to(RUN) for run in runs_in(RUN)] == names
    for name in names:
        run, released = RUN / name, finished / name
        for file in (released / "weights").iterdir():
            weights = f"weights/{file.name}"
            assert_same(load(run, weights)["model"], load(released, weights)["model"], fixture.tolerance)
        outcome = {key: summary(released)[key] for key in ("status", "step", "epoch", "skipped_steps")}
        assert_holds(summary(run), outcome)
        assert_holds(rows(run), rows(released), 10 * fixture.tolerance, "metrics.jsonl")


def assert_was_not_started_over(log_before):
    """Starting over would reach the same weights, but not the same timings."""
    for path, first_line in log_before.items():
        assert path.read_text().splitlines()[0] == first_line


def first_logged_lines():
    return {path: path.read_text().splitlines()[0] for path in RUN.rglob("metrics.jsonl")}


def expected(fixture, state):
    return json.loads((fixture.folder / "expected" / f"{state}.json").read_text())


def read_predictions(path):
    lines = path.read_text().splitlines()
    if path.suffix != ".csv":
        return [json.loads(line) for line in lines]
    return [{title: number_or_text(cell) for title, cell in row.items()} for row in csv.DictReader(lines)]


def number_or_text(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


def files_in(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())


@in_both_states
def test_it_evaluates_and_compares_the_same(fixture, state):
    fixture.unpack(state)
    assert_holds(fixture.evaluation(runs_in(RUN)[-1]), expected(fixture, state)["eval"])
    by_name = {run["name"]: run for run in expected(fixture, state)["ranking"]}
    assert_holds({run["name"]: run for run in ranking(RUN)}, by_name)


@in_both_states
def test_its_report_keeps_its_sections(fixture, state):
    fixture.unpack(state)
    assert set(report_sections(runs_in(RUN)[-1])) >= set(expected(fixture, state)["sections"])
    if fixture.is_sweep:
        assert "Curves" in report_sections(RUN)


@in_both_states
def test_it_predicts_the_same(fixture, state):
    fixture.unpack(state)
    found, stored = Path("predicted"), fixture.folder / "expected" / state
    fixture.write_predictions(runs_in(RUN)[-1], found)
    assert files_in(found) == files_in(stored)
    for name in files_in(stored):
        if name.suffix == ".png":
            with Image.open(found / name) as mask, Image.open(stored / name) as stored_mask:
                assert (mask.mode, mask.size) == (stored_mask.mode, stored_mask.size)
                assert (np.array(mask) != np.array(stored_mask)).sum() <= 1  # rounding may tip a tie
        else:
            assert_holds(read_predictions(found / name), read_predictions(stored / name))


def test_resume_continues_it_after_another_interruption(fixture):
    """What the first resume writes must still say how the run began."""
    fixture.unpack("interrupted")
    before = first_logged_lines()
    fixture.execute_until(fixture.stopped_at + 1, "resume", RUN, *fixture.flags)
    assert_holds(summary(runs_in(RUN)[-1]), {"status": "interrupted", "step": fixture.stopped_at + 1})
    fixture.execute("resume", RUN, *fixture.flags)
    assert_ends_as_released(fixture)
    assert_was_not_started_over(before)


@pytest.mark.parametrize("kind", ["digits", "folder", "sweep"])
def test_its_command_continues_it_with_the_earlier_split(kind):
    fixture = Fixture.read(unpacked("format-2") / kind)
    fixture.unpack("interrupted")
    before = first_logged_lines()
    earlier = ["data.split_by=content", "data.group_by=none", "data.keep_copies=true"]
    fixture.execute(*fixture.command, *(earlier if any("data.root" in word for word in fixture.command) else ()))
    assert_ends_as_released(fixture)
    assert_was_not_started_over(before)


def test_a_command_whose_defaults_have_changed_points_to_resume():
    fixture = Fixture.read(unpacked("format-1") / "folder")
    fixture.unpack("interrupted")
    with pytest.raises(UsageError, match=r"(?s)data.split_by: 'position' → 'stratified'.*resume \S*run`"):
        cli(*fixture.command)


def test_naming_the_data_again_keeps_the_split():
    fixture = Fixture.read(unpacked("format-1") / "folder")
    fixture.unpack("finished")
    metrics = json.loads(printed("eval", RUN, "--json", "data=folder", "data.root=photos"))
    assert_holds(metrics, expected(fixture, "finished")["eval"]["metrics"])


def test_nothing_is_trained_once_it_has_ended(fixture):
    def results():
        return {path: path.read_bytes() for pattern in ("*.pt", "metrics.jsonl") for path in RUN.rglob(pattern)}

    fixture.unpack("finished")
    before = results()
    assert cli("resume", RUN, *fixture.flags) == 0
    assert results() == before
    assert_ends_as_released(fixture)


@pytest.mark.parametrize("folder", in_every_format("folder"), ids=lambda folder: folder.parent.name)
def test_it_exports(folder):
    Fixture.read(folder).unpack("finished")
    assert cli("export", RUN, "--output", "model.safetensors") == 0
    with safe_open("model.safetensors", "pt") as exported:
        assert json.loads(exported.metadata()["classes"]) == ["blue", "green", "red"]
        for name, tensor in load(folder / "finished", "weights/best.pt")["model"].items():
            assert torch.equal(exported.get_tensor(name), tensor)


def test_a_run_with_precise_bn_opens_and_continues_as_a_fresh_one():
    shutil.copytree(unpacked("format-1") / "digits-precise-bn/interrupted", "old")
    assert cli("eval", "old") == cli("report", "old") == cli("compare", "old") == 0
    cli("resume", "old")
    cli("train", "--config-dir", "old", "run.dir=fresh")
    assert summary("old")["status"] == "finished"
    for name in "final", "final_ema":
        assert_same(load("old", f"weights/{name}.pt")["model"], load("fresh", f"weights/{name}.pt")["model"], 1e-4)


@pytest.mark.parametrize("folder", in_every_format("sharded"), ids=lambda folder: folder.parent.name)
def test_a_sharded_run_continues_on_one_process_from_its_copy_of_the_code(folder):
    shutil.copytree(folder / "short", RUN)
    relocate(RUN, str(Path.cwd()))
    command("resume", RUN, "--trust", "trainer.steps=8", "trainer.processes=1", "trainer.parallel=ddp")
    assert_same(load(RUN, "weights/final.pt")["model"], load(folder / "long", "weights/final.pt")["model"], ROUNDING)
    assert rows(RUN)[0] == rows(folder / "short")[0]

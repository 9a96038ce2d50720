"""No command replaces a file that has changed since trainkit wrote it, or that trainkit did not write."""

import csv
import shutil
from pathlib import Path

import pytest

from tests.support import cli, make_photos, train
from trainkit import UsageError
from trainkit.foundations import output_files, row_files


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    photos = make_photos(tmp_path_factory.mktemp("photos"))
    return ["data=folder", f"data.root={photos}", "data.image_size=16", "data.batch_size=8", "model=mlp"]


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    return train(*settings, "trainer.steps=1", f"run.dir={tmp_path_factory.mktemp('run')}")


@pytest.mark.parametrize(
    "line",
    [
        "audit SETTINGS --output out.csv",
        "predict RUN PHOTOS --output out.csv",
        "predict RUN PHOTOS --embeddings --output out.npz",
        "eval RUN --save out.jsonl",
        "eval RUN --save out.npz",
        "export RUN --output out.safetensors",
        "export RUN --output out.pt2",
        "report RUN --output out.html",
        "compare RUN --output out.csv",
        "compare RUN --output out.html",
        "check SETTINGS --output out.png",
        "find-lr SETTINGS --steps 30 --output out.svg",
    ],
)
def test_only_an_unchanged_result_is_replaced(line, run, settings):
    meanings = {"RUN": [run], "SETTINGS": settings, "PHOTOS": [settings[1].partition("=")[2]]}
    arguments = [one for word in line.split() for one in meanings.get(word, [word])]
    path = Path(arguments[-1])
    assert cli(*arguments) == 0
    first = path.stat().st_ino
    assert cli(*arguments) == 0
    assert path.stat().st_ino != first
    edited = path.read_bytes() + b"checked by Ann\n"
    path.write_bytes(edited)
    with pytest.raises(UsageError, match="would be lost"):
        cli(*arguments)
    assert path.read_bytes() == edited


def test_the_record_moves_with_its_folder_and_vouches_only_for_a_name():
    output_files.write_text(Path("first/a.csv"), "a")
    shutil.copytree("first", "second")
    shutil.copy("second/a.csv", "second/b.csv")
    assert output_files.default_output(Path("second/a.csv")) == Path("second/a.csv")
    assert output_files.default_output(Path("second/b.csv")) == Path("second/b-2.csv")


def test_an_edit_while_the_command_runs_is_kept():
    path = Path("rows.csv")
    row_files.write_rows(path, [{"a": 1}])
    with pytest.raises(UsageError, match="would be lost"), row_files.writing_rows(path) as write:
        write({"a": 2})
        path.write_text("edited")
    assert path.read_text() == "edited"


def test_every_number_has_a_column():
    rows = [
        {"vector": [-1.5], "grid": [[1, -2], [3, 4]], "tags": ["a", "b"], "text": "-1e-05"},
        {"vector": [-1e-7, 2.0], "tags": [], "text": "=1+1", "late": {"x": -1}},
    ]
    row_files.write_rows(Path("rows.csv"), rows)
    assert list(csv.reader(Path("rows.csv").read_text().splitlines())) == [
        ["vector_0", "vector_1", "grid_0_0", "grid_0_1", "grid_1_0", "grid_1_1", "tags", "text", "late_x"],
        ["-1.5", "", "1", "-2", "3", "4", "a;b", "-1e-05", ""],
        ["-1e-07", "2.0", "", "", "", "", "", "'=1+1", "-1"],
    ]

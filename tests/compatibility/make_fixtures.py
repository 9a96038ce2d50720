"""Stores runs of the importable trainkit, with their results, for later releases to be tested against.

OMP_NUM_THREADS=1 python -m tests.compatibility.make_fixtures tests/compatibility/format-N.tar.xz
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import trainkit
from tests.compatibility.recipes import OWN_MODEL, RECIPES, SHARDED, write_inputs
from tests.compatibility.stored import PLACEHOLDER, RUN, Fixture, pack, ranking, report_sections, runs_in
from tests.support import assert_same_run, command, summary
from trainkit.foundations import terminal


def make(folder, recipe):
    recipe = recipe | {"command": recipe["command"].split()}
    fixture = Fixture(folder, **recipe)
    write_json(folder / "fixture.json", recipe)

    with mock.patch("sys.argv", ["trainkit", *fixture.command]):  # environment.json records it
        terminal.start_afresh()  # or train.log would begin with what this process said before
        fixture.execute(*fixture.command)
        store(fixture, "finished")
        unbroken = RUN.rename("unbroken")
        terminal.start_afresh()
        fixture.execute_until(fixture.stopped_at, *fixture.command)
        store(fixture, "interrupted")
    assert summary(runs_in(RUN)[-1])["step"] == fixture.stopped_at

    # Continuing is exact here, so the finished run's weights are also the ones that continuing must reach.
    fixture.execute("resume", RUN, *fixture.flags)
    for continued, expected in zip(runs_in(RUN), runs_in(unbroken), strict=True):
        assert_same_run(continued, expected)
    shutil.rmtree(RUN)
    shutil.rmtree(unbroken)


def make_sharded(folder):
    Path("own_model.py").write_text(OWN_MODEL)
    for name, steps in ("short", 4), ("long", 8):
        command(*SHARDED.split(), f"trainer.steps={steps}")
        copy_run(folder / name)
        shutil.rmtree(RUN)


def copy_run(target):
    # last.pt is a hard link to the newest checkpoint, and unpacking makes it again.
    shutil.copytree(RUN, target, ignore=shutil.ignore_patterns("report.html", "last.pt"))
    anonymise(target)


def store(fixture, state):
    copy_run(fixture.folder / state)
    run = runs_in(RUN)[-1]
    expected = fixture.folder / "expected" / state
    fixture.write_predictions(run, expected)
    results = {"eval": fixture.evaluation(run), "ranking": ranking(RUN), "sections": report_sections(run)}
    write_json(expected.with_suffix(".json"), results)


def anonymise(folder):
    """Hydra records where conf/ is, and logs may name the interpreter."""
    private = {sys.prefix: "/venv", str(Path(trainkit.__file__).parent.parent): "/checkout"}
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        if path.name == "environment.json":
            content = json.dumps(json.loads(content) | {"platform": "Linux"}, indent=2).encode()
        for real, neutral in private.items():
            if path.suffix in (".yaml", ".json", ".log"):
                content = content.replace(real.encode(), neutral.encode())
            assert real.encode() not in content, f"{path} names {real}"
        path.write_bytes(content)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2) + "\n")


def make_all(target):
    write_inputs(target / "inputs")
    shutil.copytree(target / "inputs", PLACEHOLDER)
    os.chdir(PLACEHOLDER)
    os.environ["TRAINKIT_CACHE"] = f"{PLACEHOLDER}/cache"
    try:
        with mock.patch("socket.gethostname", return_value="host"):  # TensorBoard names its files after it
            for name, recipe in RECIPES.items():
                make(target / name, recipe)
        make_sharded(target / "sharded")
    finally:
        shutil.rmtree(PLACEHOLDER)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    if archive.exists():
        sys.exit(f"{archive} stands for a release, and is never made again.")
    with tempfile.TemporaryDirectory() as folder:
        make_all(Path(folder))
        pack(Path(folder), archive)

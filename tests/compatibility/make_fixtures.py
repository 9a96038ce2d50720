"""Stores runs of the importable trainkit, with their results, for later releases to be tested against.

OMP_NUM_THREADS=1 python -m tests.compatibility.make_fixtures tests/compatibility/format-N
"""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import trainkit
from tests.compatibility.stored import PLACEHOLDER, RUN, Fixture, ranking, report_sections, runs_in
from tests.support import assert_same_run, summary, write_image
from trainkit.foundations import terminal

COMMON = "train run.dir=run trainer.device=cpu trainer.threads=1 log.every=4steps"
SMALL = "checkpoint.keep=1 ~hooks.tensorboard"
CNN = "model.channels=[3] model.pool_after=[1] model.grid=2 model.hidden=0"
OWN = "tests.compatibility.components"

# Every run stops in the middle of an epoch, after an evaluation, and has at least three steps to go.
RECIPES = {
    "digits": {
        "command": f"""{COMMON} {CNN} trainer.epochs=3 data.batch_size=256 data.crop_padding=1 data.erase=0.2
            task.mixup=0.2 schedule.warmup=2steps +hooks=[ema,early_stop] hooks.ema.decay=0.9
            hooks.tensorboard.pictures=false""",
        "stopped_at": 8,
        "predict": ["photos/red", "--output", "labels.csv"],
    },
    "folder": {
        "command": f"""{COMMON} {CNN} checkpoint.keep=1 hooks.tensorboard.pictures=false trainer.epochs=3
            data=folder data.root=photos data.image_size=8 data.batch_size=5 data.val_fraction=0.3
            data.color_jitter=0.2 optimizer=adamw optimizer.lr=0.02 eval.save=[prediction]""",
        "stopped_at": 6,
        "predict": ["photos", "--output", "labels.jsonl"],
    },
    # No evaluation can improve by 10, so the rate falls and the run stops early at the same steps on any CPU.
    "table": {
        "command": f"""{COMMON} {SMALL} {CNN} trainer.epochs=9 data=manifest data.root=photos data.labels=labels.csv
            data.multi_label=true data.image_size=8 data.batch_size=5 data.val_fraction=0.25
            optimizer=muon monitor.metric=val/loss
            schedule=plateau schedule.patience=2 schedule.gamma=0.5 schedule.min_delta=10
            +hooks=[early_stop] hooks.early_stop.patience=4 hooks.early_stop.min_delta=10""",
        "stopped_at": 10,
        "predict": ["photos", "--output", "labels.csv"],
    },
    "masks": {
        "command": f"""{COMMON} {SMALL} trainer.epochs=4 data=masks data.root=scans data.image_size=12
            data.resolution=16 data.batch_size=2 data.val_fraction=0.3 data.color_jitter=0.2 task=segmentation
            model=custom model._target_={OWN}.Segmenter optimizer=adamw optimizer.lr=0.05 schedule=poly""",
        "stopped_at": 7,
        "predict": ["scans/images/0.png", "scans/images/1.png", "--output", "masks"],
        "trust": True,
    },
    # The first steps overflow in fp16, so a run that lost its scaler's state would skip steps again.
    "stream": {
        "command": f"""{COMMON} {SMALL} trainer.steps=16 eval.every=4steps trainer.precision=fp16 data=custom
            data.train._target_={OWN}.Points +data.train.count=13 +data.val._target_={OWN}.Points +data.val.count=10
            data.batch_size=2 model=mlp model.hidden=[6] model.dropout=0.2 optimizer.lr=0.01""",
        "stopped_at": 9,
        "predict": [],
        "trust": True,
        "tolerance": 2e-3,
    },
    "sweep": {
        "command": f"""{COMMON} {SMALL} -m trainer.epochs=3 data=folder data.root=photos data.image_size=4
            data.batch_size=4 data.folds=3 data.fold=0,1,2 model=mlp model.hidden=[2] model.dropout=0.1
            optimizer.lr=0.02""",
        "stopped_at": 6,
        "predict": ["photos/red", "--output", "labels.csv"],
    },
}


def write_inputs(root):
    generator = np.random.default_rng(0)
    table = ["path,tags,group"]
    for channel, name in enumerate(["red", "green", "blue"]):
        for index in range(8):
            path = root / "photos" / name / f"{index}.png"
            pixels = generator.integers(0, 8, (*generator.integers(9, 15, 2), 3)) * 20
            pixels[..., channel] += 80
            write_image(path, pixels)
            if name == "red" and index % 2:  # 12 bits in 16, so that any other scaling shows
                Image.fromarray((pixels[..., 0] * 16).astype(np.uint16)).save(path)
            tags = f"{name};round" if index % 3 == 0 else name
            table.append(f"{name}/{index}.png,{tags},{name}-{index // 2}")
    (root / "labels.csv").write_text("\n".join(table) + "\n")
    for index in range(7):
        height, width = generator.integers(14, 22, 2)
        labels = np.tile((np.arange(width) // 5 + index) % 3, (height, 1))
        pixels = np.eye(3)[labels] * 120 + generator.integers(0, 4, (height, width, 3)) * 30
        write_image(root / "scans" / "images" / f"{index}.png", pixels)
        write_image(root / "scans" / "masks" / f"{index}.png", np.array([0, 100, 200])[labels])
    write_json(root / "points.json", generator.uniform(-10, 10, (4, 4)).round(2).tolist())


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
        fixture.execute_until(fixture.stopped_at)
        store(fixture, "interrupted")
    assert summary(runs_in(RUN)[-1])["step"] == fixture.stopped_at

    # Continuing is exact here, so the finished run's weights are also the ones that continuing must reach.
    fixture.execute("resume", RUN, *fixture.flags)
    for continued, expected in zip(runs_in(RUN), runs_in(unbroken), strict=True):
        assert_same_run(continued, expected)
    shutil.rmtree(RUN)
    shutil.rmtree(unbroken)


def store(fixture, state):
    # last.pt is a hard link to the newest checkpoint, and unpacking makes it again.
    shutil.copytree(RUN, fixture.folder / state, ignore=shutil.ignore_patterns("report.html", "last.pt"))
    anonymise(fixture.folder / state)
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


def main(target):
    if any((target / name).exists() for name in ["inputs", *RECIPES]):
        sys.exit(f"{target} holds fixtures. They stand for a release, and are never made again.")
    write_inputs(target / "inputs")
    shutil.copytree(target / "inputs", PLACEHOLDER)
    os.chdir(PLACEHOLDER)
    os.environ["TRAINKIT_CACHE"] = f"{PLACEHOLDER}/cache"
    try:
        with mock.patch("socket.gethostname", return_value="host"):  # TensorBoard names its files after it
            for name, recipe in RECIPES.items():
                make(target / name, recipe)
    finally:
        shutil.rmtree(PLACEHOLDER)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

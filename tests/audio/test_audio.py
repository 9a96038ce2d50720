import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F

import trainkit
from tests import toys
from tests.audio.making import PITCHES, SMALL, make_clips, make_whisper, tone, write
from tests.support import assert_same, assert_same_run, cli, command, load, summary, train
from tests.text.making import write_csv
from trainkit import UsageError
from trainkit.models.whisper import Whisper

PROBE = [*SMALL, "data.root=clips", "trainer.steps=60"]
TUNE = [*SMALL, "data.root=clips", "probe=false", "trainer.steps=4", "data.batch_size=7", "data.crop_seconds=0.5"]
TUNE += ["trainer.precision=fp32"]


@pytest.fixture(autouse=True)
def inputs(in_own_folder):
    make_clips("clips")
    make_whisper("whisper")


def table(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_the_layers_are_those_of_transformers_and_padding_changes_nothing():
    from transformers import WhisperFeatureExtractor, WhisperModel

    model, clip = Whisper(3, name="whisper", window_seconds=30).eval(), torch.randn(480_000 - 1) / 9
    clip[-400:] = clip[:400] = 0  # transformers reflects a clip's ends
    mel = WhisperFeatureExtractor()(clip.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    states = WhisperModel.from_pretrained("whisper").encoder(mel, output_hidden_states=True).hidden_states
    expected = torch.cat([F.layer_norm(one, [16]).mean(1) for one in states], 1)
    assert_same(model._features(clip[None]), expected, 1e-3)

    assert_same(model([F.pad(clip, (0, 1))]), model([clip]))  # a whole 30 seconds

    clips = [torch.randn(length) / 9 for length in (4000, 8161, 12345)]
    padded = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    assert_same(model(padded, torch.tensor(list(map(len, clips)))), model(clips), 1e-5)


def test_from_folders_to_predictions_and_an_export():
    run = train(*PROBE, "data.val_fraction=0.5")
    assert cli("check", *PROBE) == 0 and Path("check.png").exists()
    assert cli("eval", run, "--save", "val.csv") == 0
    assert summary(run)["best"]["value"] > 0.8 and "val/accuracy" in summary(run)["intervals"]
    shutil.rmtree("whisper")
    assert cli("predict", run, "clips", "-o", "all.csv", "--batch-size", "5") == 0
    confidences = {row["path"].removeprefix("clips/"): float(row["confidence"]) for row in table("all.csv")}
    for row in table("val.csv"):
        assert confidences[row["path"]] == pytest.approx(float(row["confidence"]), abs=1e-4)
    model, path = trainkit.load(run), Path("clips/middle/1.FLAC")
    assert model(path) == model(path.read_bytes()) == model(soundfile.read(path, dtype="float32"))
    assert model(path).label == "middle"
    assert cli("export", run, "-o", "model.onnx") == 0


def test_a_table_with_several_labels_shows_spectrograms_of_its_mistakes():
    names = sorted(path.relative_to("clips") for path in Path("clips").glob("*/*"))
    rows = [(name, f"{name.parent};odd" if int(name.stem) % 2 else name.parent) for name in names]
    write_csv("clips/labels.csv", rows, ("Audio", "labels"), delimiter="\t")
    run = train(*PROBE, "trainer.steps=2", "data.multi_label=true")
    assert load(run)["data"]["classes"] == ["high", "low", "middle", "odd"] and load(run)["data"]["multi_label"]
    sections = json.loads((run / "evaluations/val.json").read_text())["sections"]
    assert next(one for one in sections if one["id"] == "mistakes")["figures"][0]["pictures"]


def test_bad_files_are_named_before_training():
    write("clips/low/silent.wav", np.zeros(4000))
    write("clips/low/long.flac", tone(220, seconds=6))
    Path("clips/low/text.mp3").write_text("no sound")
    Path("clips/low/cut.wav").write_bytes(Path("clips/low/0.wav").read_bytes()[:999])
    with pytest.raises(UsageError) as refusal:
        train(*PROBE, "data.max_seconds=5")
    for line in "silent.wav: it is silent", "long.flac: it lasts 6 s", "text.mp3: it is damaged", "cut.wav: it is cut":
        assert line in str(refusal.value)
    run = train(*PROBE, "data.max_seconds=5", "data.skip_unreadable=true")
    assert cli("predict", run, "clips/low", "-o", "low.csv") == 1
    assert sum(bool(row["problem"]) for row in table("low.csv")) == 4


def test_fine_tuning_resumes_and_is_the_same_on_two_ranks():
    common = [*TUNE, "+hooks.mishap._target_=tests.toys.Mishap"]
    toys.arm()
    with pytest.raises(trainkit.Interrupted):
        train(*common, "run.dir=broken")
    assert_same_run(train(*common, "run.dir=broken"), train(*common, "run.dir=whole"))
    plain = [*TUNE, "model.spec_augment=false", "optimizer=sgd"]
    command("train", *plain, "trainer.processes=2", "trainer.micro_batch_size=2", "run.dir=two")
    assert_same(load("two")["model"], load(train(*plain))["model"], 1e-5)


def test_an_audit_reuses_the_features_of_a_probe(capsys):
    train(*PROBE, "trainer.steps=1")
    capsys.readouterr()
    cli("audit", *SMALL, "data.root=clips")
    assert "; 0 computed" in capsys.readouterr().out
    cli("audit", *SMALL, "data.root=clips", "model.window_seconds=0.3")
    assert ", 0 from the cache" in capsys.readouterr().out


def test_an_audit_finds_a_wrong_label_and_a_copy_in_another_format():
    shutil.rmtree("clips")
    for name, pitch in PITCHES.items():
        for n in range(12):
            write(f"clips/{name}/{n}.wav", tone(pitch, 0.3 + n / 20, seed=n))
    write("clips/low/stray.wav", tone(2500, 1.0, seed=70))
    write("clips/middle/copy.flac", soundfile.read("clips/middle/3.wav")[0] * 0.9)
    cli("audit", *SMALL, "data.root=clips")
    found = {(row["path"], row["issue"]): row for row in table("audit.csv")}
    assert found["low/stray.wav", "label"]["suggested_label"] == "high"
    (copy,) = (row for (_, issue), row in found.items() if issue == "duplicate")
    assert {copy["path"], copy["duplicate_of"]} == {"middle/copy.flac", "middle/3.wav"}

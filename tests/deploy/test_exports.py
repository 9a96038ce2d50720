"""Model cards, calibrated exports and int8."""

import ast
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import trainkit
from tests.audio import making as audio
from tests.support import cli, summary, train
from trainkit import TrainingError, UsageError


def run_snippet(card):
    (snippet,) = re.findall(r"```python\n(.*?)\n```", Path(card).read_text(), re.DOTALL)
    exec(snippet, names := {})
    return names


def test_the_cards_snippet_gives_the_probabilities_of_predict(classifier, photos):
    Image.open(photos / "red/0-0.png").save("example.jpg")
    assert cli("export", classifier, "--with-preprocessing", "--output", "model.onnx") == 0
    names, expected = run_snippet("model.onnx.md"), trainkit.load(classifier)("example.jpg").probabilities
    assert dict(zip(names["facts"]["classes"], names["outputs"][0][0], strict=True)) == pytest.approx(
        expected, abs=2e-3
    )
    card = Path("model.onnx.md").read_text()
    assert f"val/accuracy {summary(classifier)['result']['metrics']['val/accuracy']:.4g}" in card
    assert "95% interval" in card and '["blue", "green", "red"]' in card and str(photos.parent) not in card


@pytest.mark.parametrize(
    ("kind", "flags", "card"),
    [
        ("classifier", "--output model.pt2", "model.pt2.md"),
        ("classifier", "--output model.safetensors", "model.safetensors.md"),
        ("chat_model", "--format hf --output model", "model/README.md"),
        ("chat_model", "--format hf --adapter --output model", "model/README.md"),
    ],
)
def test_the_other_snippets_run(kind, flags, card, request, capsys):
    assert cli("export", request.getfixturevalue(kind), *flags.split()) == 0
    capsys.readouterr()
    run_snippet(card)
    assert capsys.readouterr().out.strip()


def test_a_text_classifier_is_calibrated_in_transformers_and_in_int8(text_classifier):
    model = trainkit.load(text_classifier)
    expected = model("A text")
    assert model.output.temperature != 1
    assert cli("export", text_classifier, "--format", "hf", "--output", "model") == 0
    (found,) = run_snippet("model/README.md")["predict"]("A text")
    assert found == {"label": expected.label, "score": pytest.approx(expected.confidence, abs=1e-5)}
    assert cli("export", text_classifier, "--quantize", "int8", "--tolerance", 1, "--output", "model.onnx") == 0
    chances = torch.tensor(run_snippet("model.onnx.md")["outputs"][0][0]).softmax(0)
    assert dict(zip(model.classes, chances.tolist(), strict=True)) == pytest.approx(expected.probabilities, abs=0.05)


def test_int8_reports_the_score_that_the_file_has(classifier, photos, capsys):
    assert cli("eval", classifier, "--save", "val.csv") == 0
    assert cli("export", classifier, "--quantize", "int8", "--tolerance", 0.1, "--output", "model.onnx") == 0
    assert any(tensor.data_type == onnx.TensorProto.INT8 for tensor in onnx.load("model.onnx").graph.initializer)
    model, session = trainkit.load(classifier), onnxruntime.InferenceSession("model.onnx")
    names = [line.split(",")[1] for line in Path("val.csv").read_text().splitlines()[1:]]
    batch = model.input.prepare(list(model.input.read([photos / name for name in names]))).batch
    labels = [model.classes[number] for number in session.run(None, {"input": batch.numpy()})[0].argmax(1)]
    line = (
        f"int8: val/accuracy {np.mean([Path(n).parent.name == one for n, one in zip(names, labels, strict=True)]):.4f}"
    )
    assert line in capsys.readouterr().out and line in Path("model.onnx.md").read_text()


def test_an_int8_file_that_scores_worse_is_not_kept(classifier, monkeypatch):
    def spoil(source, destination, _):
        model = onnx.load(source)
        for tensor in model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) == 4:
                tensor.raw_data = np.full(tensor.dims, np.nan, np.float32).tobytes()
        onnx.save(model, destination)

    monkeypatch.setattr("trainkit.workflows.quantizing._quantize", spoil)
    with pytest.raises(TrainingError, match="was not kept"):
        cli("export", classifier, "--quantize", "int8", "--output", "model.onnx")
    assert not list(Path().glob("model*"))


def test_a_detector_is_scored_in_int8_too(detector, capsys):
    assert cli("export", detector, "--quantize", "int8", "--tolerance", 0.2, "--output", "model.onnx") == 0
    assert f"fp32: val/map {summary(detector)['result']['metrics']['val/map']:.4f}" in capsys.readouterr().out


def test_clips_of_any_length_are_scored_in_int8(capsys):
    audio.make_whisper("whisper")
    run = train(*audio.SMALL, f"data.root={audio.make_clips('clips')}", "trainer.steps=10")
    assert cli("export", run, "--quantize", "int8", "--tolerance", 0.5, "--output", "model.onnx") == 0
    assert f"fp32: val/accuracy {summary(run)['result']['metrics']['val/accuracy']:.4f}" in capsys.readouterr().out
    audio.write("example.wav", audio.tone(880))
    chances, model = torch.tensor(run_snippet("model.onnx.md")["outputs"][0][0]).softmax(0), trainkit.load(run)
    expected = model("example.wav").probabilities
    assert dict(zip(model.classes, chances.tolist(), strict=True)) == pytest.approx(expected, abs=0.05)


def test_the_card_of_a_pair_classifier_gives_it_two_texts(pair_classifier, capsys):
    assert cli("export", pair_classifier, "--format", "hf", "--output", "model") == 0
    assert 'pair: ["premise", "hypothesis"]' in Path("model/README.md").read_text()
    capsys.readouterr()
    run_snippet("model/README.md")
    (expected,) = trainkit.load(pair_classifier)({"premise": ["A text"], "hypothesis": ["Its partner"]})
    printed = ast.literal_eval(capsys.readouterr().out.strip())
    assert printed == {"label": expected.label, "score": pytest.approx(expected.confidence, abs=1e-5)}


def test_each_frame_of_an_animation_is_checked_against_its_own_pixels(classifier, photos):
    first, second = (Image.open(photos / name / "0-0.png").resize((20, 20)) for name in ("red", "blue"))
    first.save("two.gif", save_all=True, append_images=[second])
    reader = trainkit.load(classifier).input
    for raw, prepared in reader.raw_samples(["two.gif"]):
        torch.testing.assert_close(reader.preprocess(raw), prepared.batch, rtol=0, atol=0.1)


@pytest.mark.parametrize(
    "flags", ["--quantize int8 -o a.pt2", "--quantize q8_0 -o a.onnx", "--tolerance 0.1 -o a.onnx"]
)
def test_flags_that_do_not_apply_are_refused(flags):
    with pytest.raises(UsageError, match="is for"):
        cli("export", "run", *flags.split())

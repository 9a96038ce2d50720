"""Two text columns reach the model as transformers' own tokenizer would give them."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas
import pytest
import torch
from tokenizers import processors
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import trainkit
from tests.data.shards.making import everything
from tests.support import assert_same, cli, train
from tests.text.making import labelled, make_encoder, recipe, write_csv
from trainkit import UsageError
from trainkit.data.text.labelled import LabelledText

ROWS = [(f"the {label}" * (n % 4), text, label) for n, (text, label) in enumerate(labelled(30))]


@pytest.fixture
def bert():
    tokenizer = AutoTokenizer.from_pretrained(make_encoder("bert", initializer_range=0.3))
    tokenizer.backend_tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save_pretrained("bert")
    return tokenizer


@pytest.mark.parametrize("header", [("Subject", "Body", "Category"), ("premise", "hypothesis", "label")])
@pytest.mark.parametrize("max_length", [9, 12, 64])
def test_tokens_are_those_of_the_tokenizers_pair_form(bert, header, max_length):
    path = write_csv("a.csv", ROWS, header)
    data = LabelledText(root=str(path), tokenizer="bert", max_length=max_length, val_fraction=0).load()
    first, second, _ = map(list, zip(*ROWS, strict=True))
    options = {"padding": True, "truncation": True, "max_length": max_length, "return_token_type_ids": True}
    expected = bert(first, second, **options, return_tensors="pt")
    assert_same(everything(data.train)["input"], {name: expected[name] for name in expected})


def test_a_pair_model_predicts_and_exports(root, bert):
    write_csv("tickets.csv", ROWS, ("Subject", "Body", "Category"))
    run = train(*recipe(root, "text_classify"), "data.root=tickets.csv", f"model.name={Path('bert').absolute()}")
    pairs = [("red pear", "is here"), ("red", "pear is here"), ("", "a saw")]
    cli("predict", run, write_csv("new.csv", pairs, ("subject", "body")), "--output", "out.csv")
    written = [float(row["confidence"]) for row in csv.DictReader(Path("out.csv").read_text().splitlines())]
    assert written[0] != written[1]

    model = trainkit.load(run)
    frame = pandas.DataFrame(pairs, columns=["Subject", "Body"])
    for results in model(frame), model(frame.to_dict("list")), model(frame.to_dict("records")):
        assert [result.confidence for result in results] == pytest.approx(written, abs=1e-4)
    assert model({"Subject": "red", "Body": "pear is here"}).confidence == pytest.approx(written[1], abs=1e-4)
    assert model("a saw").confidence == pytest.approx(written[2], abs=1e-4)

    cli("export", run, "--format", "hf", "--output", "exported")
    inputs = AutoTokenizer.from_pretrained("exported")(*map(list, zip(*pairs, strict=True)), padding=True)
    logits = AutoModelForSequenceClassification.from_pretrained("exported")(**inputs.convert_to_tensors("pt")).logits
    assert logits.softmax(1).amax(1).tolist() == pytest.approx(written, abs=1e-3)

    cli("export", run, "--output", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    assert "tokenizer" in json.dumps(list(session.get_modelmeta().custom_metadata_map))
    found = session.run(None, {name: np.array(value) for name, value in inputs.items()})
    assert any(
        torch.allclose(torch.tensor(one), expected, atol=1e-3)
        for one in found
        for expected in (logits, logits.softmax(1))
    )


def test_files_must_agree_on_the_pair(bert):
    write_csv("set/train.csv", ROWS, ("Subject", "Body", "Category"))
    write_csv("set/val.csv", [row[1:] for row in ROWS], ("Body", "Category"))
    with pytest.raises(UsageError, match="Some files have the columns Subject, Body"):
        LabelledText(root="set", tokenizer="bert").load()

"""Predicting and exporting, against transformers and peft alone."""

import csv
import json
import re
import shutil
from pathlib import Path

import onnxruntime
import peft
import pytest
import torch
import transformers

import trainkit
from tests.support import assert_same, cli, load, rows, summary, train
from tests.text.making import (
    TOPICS,
    assistant,
    chats,
    labelled,
    make_decoder,
    make_other,
    recipe,
    user,
    write_csv,
    write_jsonl,
)
from tests.text.test_data import said
from trainkit import UsageError

TEXTS = [text for text, _ in labelled(5, seed=3)]


@pytest.fixture(scope="module")
def runs(root, tmp_path_factory):
    """Each is trained when a test first asks for it."""
    folder = tmp_path_factory.mktemp("text-runs")
    for split, count, seed in ("train", 40, 0), ("val", 7, 1):
        write_jsonl(folder / f"chats/{split}.jsonl", [{"messages": one} for one in chats(count, seed)])
        write_csv(folder / f"labelled/{split}.csv", labelled(count, seed))
    sft = [*recipe(root, "sft"), f"data.root={folder}/chats"]
    classify = [*recipe(root, "text_classify"), f"data.root={folder}/labelled", "optimizer.lr=0.003"]
    cases = {
        "classifier": classify,
        "lora classifier": [*classify, "model.lora=2"],
        "roberta": [*classify, f"model.name={make_other(folder / 'roberta-base', 'roberta')}", "model.lora=2"],
        "t5": [*classify, f"model.name={make_other(folder / 't5-base', 't5')}"],
        "decoder classifier": [*classify, f"model.name={root}/gpt2"],
        "lora": sft,
        "lora on a base model": [*sft, f"model.name={root}/gpt2"],
        "full": [*sft, "model.lora=null", "trainer.steps=80", "task.max_tokens=20"],
        "gpt": [*recipe(root, "char_gpt"), "trainer.steps=10"],
    }
    return lambda name: train(*cases[name], f"run.dir={folder / name.replace(' ', '-')}")


def exported(run, auto_class, adapter=False):
    assert cli("export", run, "--format", "hf", "--output", "out", *["--adapter"] * adapter) == 0
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    if not adapter:
        return tokenizer, getattr(transformers, auto_class).from_pretrained("out")
    base = peft.PeftConfig.from_pretrained("out").base_model_name_or_path
    config = transformers.AutoConfig.from_pretrained("out")
    return tokenizer, peft.PeftModel.from_pretrained(
        getattr(transformers, auto_class).from_pretrained(base, config=config), "out"
    )


@pytest.mark.parametrize(
    ("name", "adapter"), [("lora", False), ("lora", True), ("lora on a base model", False), ("full", False)]
)
@torch.no_grad()
def test_transformers_alone_gets_the_logged_loss_of_a_chat_model(runs, name, adapter):
    with torch.enable_grad():
        run = runs(name)
    tokenizer, model = exported(run, "AutoModelForCausalLM", adapter)
    total = count = 0
    for chat in chats(7, seed=1):
        for turn in range(1, len(chat), 2):
            prompt = tokenizer.apply_chat_template(chat[:turn], add_generation_prompt=True)["input_ids"]
            ids = tokenizer.apply_chat_template(chat[: turn + 1])["input_ids"][:-1]  # without the line end
            labels = [-100] * len(prompt) + ids[len(prompt) :]
            total += model(torch.tensor([ids]), labels=torch.tensor([labels])).loss * (len(ids) - len(prompt))
            count += len(ids) - len(prompt)
    assert float(total / count) == pytest.approx(rows(run)[-1]["val/loss"], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "adapter"),
    [
        ("classifier", False),
        ("lora classifier", False),
        ("lora classifier", True),
        ("decoder classifier", False),
        ("roberta", True),
        ("t5", False),
    ],
)
def test_transformers_alone_gets_the_logged_loss_of_a_classifier(runs, name, adapter):
    run = runs(name)
    tokenizer, model = exported(run, "AutoModelForSequenceClassification", adapter)
    texts, labels = zip(*labelled(7, seed=1), strict=True)
    batch = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        result = model(**batch)
    loaded, targets = trainkit.load(run), torch.tensor([model.config.label2id[label] for label in labels])
    loss = torch.nn.functional.cross_entropy(result.logits * loaded.output.temperature, targets)  # uncalibrated
    assert float(loss) == pytest.approx(summary(run)["result"]["metrics"]["val/loss"], abs=1e-5)
    found = loaded(list(texts))
    assert [one.confidence for one in found] == pytest.approx(result.logits.softmax(1).amax(1).tolist(), abs=1e-5)


def test_answers_in_a_batch_are_those_of_transformers_and_stop(runs):
    prompts = [[user(text)] for text in TEXTS] + [[user("a pear"), assistant("It is a fruit."), user("a saw")]]
    write_jsonl("prompts.jsonl", [{"id": number, "messages": chat} for number, chat in enumerate(prompts)])
    assert cli("predict", runs("full"), "prompts.jsonl", "--output", "answers.jsonl", "--batch-size", "4") == 0
    found = [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]
    assert [row["id"] for row in found] == list(range(6))

    tokenizer, model = exported(runs("full"), "AutoModelForCausalLM")
    for chat, row in zip(prompts, found, strict=True):
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        new = model.generate(**inputs, max_new_tokens=20)[0, inputs["input_ids"].shape[1] :]
        assert tokenizer.decode(new) == row["answer"] + "<|end|>"
        assert row["answer"].startswith("It is a ")
    assert trainkit.load(runs("full"))(TEXTS[0]) == found[0]["answer"]


def test_a_long_prompt_harms_no_other(runs, capsys):
    model = trainkit.load(runs("lora"))
    tokens = len(model.input.encode(model.input.given("~")))
    Path("prompts.txt").write_text("\n".join(["a pear", "~" * (255 - tokens), "~" * 300]))
    assert cli("predict", runs("lora"), "prompts.txt", "--output", "out.jsonl") == 1
    assert re.search(r"filled the model's context.*prompts.txt, line 3: the prompt has", said(capsys))
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["answer"] == model("a pear")


def test_adapters_start_only_a_run_with_their_scale(root, runs):
    with pytest.raises(UsageError, match=r"need model.lora=2 model.lora_alpha=4\."):
        train(*recipe(root, "sft"), f"init_from={runs('lora')}", "model.lora_alpha=1")
    with pytest.raises(UsageError, match="init_from is a whole model"):
        train(*recipe(root, "sft"), f"init_from={runs('full')}")


def test_a_prompt_is_continued_alike_in_any_batch(runs, capsys):
    run = runs("gpt")
    long = "the old hammer is very small and red"  # longer than the context
    Path("prompts.txt").write_text(f"a\n{long}\n")
    cli("predict", run, "prompts.txt", "--output", "out.jsonl", "--max-tokens", "30")
    found = [json.loads(line)["continuation"] for line in Path("out.jsonl").read_text().splitlines()]
    assert list(map(len, found)) == [30, 30]
    for seed, is_same in (0, True), (1, False):
        capsys.readouterr()
        cli("predict", run, long, "--max-tokens", "30", "--seed", seed)
        assert (" ".join((long + found[1]).split()) in said(capsys)) == is_same
    with pytest.raises(UsageError, match="'Ω' is not in the model's vocabulary"):
        trainkit.load(run)("Ω")


def test_predictions_keep_a_tables_order_and_columns(runs):
    run = runs("classifier")
    table = [(f"00{number}", text, "=kept", "too") for number, text in enumerate(TEXTS)]
    write_csv("new.csv", table, ("id", "text", "label", "id"))
    assert cli("predict", run, "new.csv", "--output", "out.csv", "--batch-size", "2") == 0
    header, *found = csv.reader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert header[:3] == ["id", "text", "label"] and len(set(header)) == len(header)
    assert [row[:4] for row in found] == [[number, text, "'=kept", "too"] for number, text, *_ in table]
    model = trainkit.load(run)
    assert [row[4] for row in found] == [model(text).label for text in TEXTS]
    assert [float(row[5]) for row in found] == pytest.approx([model(text).confidence for text in TEXTS], abs=1e-4)


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def test_each_row_of_a_table_gets_a_row_or_a_result(runs):
    run = runs("classifier")
    model = trainkit.load(run)
    Path("new.csv").write_text(f"problem,text\na,\nb,{TEXTS[0]}\n,\nc, \nd,{TEXTS[1]}\n")
    assert cli("predict", run, "new.csv", "--output", "out.csv", "--batch-size", "2") == 1
    found = read_csv("out.csv")
    labels = ["", model(TEXTS[0]).label, "", "", model(TEXTS[1]).label]
    assert [(row["problem"], row["label"]) for row in found] == list(zip(["a", "b", "", "c", "d"], labels, strict=True))
    assert [bool(row["predicted_problem"]) for row in found] == [not label for label in labels]
    assert list(found[0])[-1] == "predicted_problem"

    assert cli("predict", run, "new.csv", "--output", "out.jsonl") == 1
    assert model.rows(Path("new.csv")) == [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    results = model({"text": [None, TEXTS[0], float("nan"), "", TEXTS[1]]})
    assert [result.label if result else "" for result in results] == labels
    assert model({"text": TEXTS[0], "id": 7}).label == model({"text": TEXTS[:1]})[0].label == labels[1]
    with pytest.raises(UsageError, match="empty"):
        model({"text": ""})


def test_a_table_in_windows_1252_from_training_to_predictions(root, runs):
    table = "id,Correct,text,label\n" + "".join(
        f"{number},=1+1,café {text},{label}\n" for number, (text, label) in enumerate(labelled(30), start=2)
    )
    Path("old.csv").write_text(table, encoding="cp1252")
    Path("new.csv").write_text(table, encoding="utf-8")
    with pytest.raises(UsageError, match="--encoding=cp1252"):
        cli("predict", runs("classifier"), "old.csv", "--output", "out.csv")
    assert trainkit.load(runs("classifier"), encoding="cp1252").rows(Path("old.csv"))[0]["text"].startswith("café")

    run = train(*recipe(root, "text_classify"), "data.root=old.csv", "data.encoding=cp1252")
    for arguments in [run, "old.csv"], [run, "new.csv"], [runs("classifier"), "old.csv", "--encoding=cp1252"]:
        assert cli("predict", *arguments, "--output", "out.csv") == 0
        assert [row["text"] for row in read_csv("out.csv")] == [row["text"] for row in read_csv("new.csv")]

    config = run / "config.yaml"  # as in a run that was stored before other encodings were refused
    config.write_text(config.read_text().replace("encoding: cp1252", "encoding: null"))
    with pytest.raises(UsageError, match=r"data\.encoding=cp1252"):
        cli("resume", run, "trainer.steps=8")
    assert cli("resume", run, "trainer.steps=8", "data.encoding=cp1252") == 0
    assert cli("eval", run, "--save", "saved.csv") == 0
    for row in read_csv("saved.csv"):
        assert row["path"].endswith(f"old.csv, row {row['id']}")
        assert row["text"] == read_csv("new.csv")[int(row["id"]) - 2]["text"]
        assert (row["data_Correct"], row["correct"]) == ("'=1+1", str(row["data_label"] == row["label"]))


def test_several_labels_from_training_to_predictions(root):
    write_csv("tags.csv", [(text, f"{label};long" if len(text) > 60 else label) for text, label in labelled()])
    run = train(*recipe(root, "text_classify"), "data.root=tags.csv", "data.multi_label=true")
    assert "Most confident mistakes" in (run / "report.html").read_text()
    tokenizer, model = exported(run, "AutoModelForSequenceClassification")
    expected = model(**tokenizer(TEXTS[0], return_tensors="pt")).logits.sigmoid()[0].tolist()
    found = trainkit.load(run)(TEXTS[0]).probabilities
    assert found == pytest.approx(dict(zip(["bird", "fruit", "long", "tool"], expected, strict=True)), abs=1e-5)


def test_onnx_takes_the_tokens_of_the_tokenizer_in_its_metadata(runs):
    from tokenizers import Tokenizer

    run = runs("lora classifier")
    assert cli("export", run, "--output", "model.onnx") == 0
    session = onnxruntime.InferenceSession("model.onnx")
    tokenizer = Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["tokenizer"])
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(TEXTS)
    inputs = {"input_ids": [one.ids for one in encoded], "attention_mask": [one.attention_mask for one in encoded]}
    (scores,) = session.run(None, inputs)
    expected = [[one.probabilities[name] for name in sorted(TOPICS)] for one in trainkit.load(run)(TEXTS)]
    assert_same(torch.from_numpy(scores).softmax(1), torch.tensor(expected), 1e-5)


def test_lora_files_hold_only_what_trains_and_refuse_another_base(root):
    shutil.copytree(root / "decoder", "base")
    run = train(*recipe(root, "sft"), "model.name=base", "+hooks=[ema]")
    for name in "weights/final.pt", "weights/final_ema.pt", "checkpoints/last.pt":
        assert {"lora_" in key for key in load(run, name)["model"]} == {True}
    expected = trainkit.load(run)(TEXTS)

    Path("base").rename("moved")
    make_decoder("base", seed=1)
    for arguments in ["eval", run], ["resume", run, "trainer.steps=6"], ["predict", run, "--text=hello"]:
        with pytest.raises(UsageError, match=r"trained on .*base, with the hash \w{12}.*another model"):
            cli(*arguments)
    assert trainkit.load(run, base="moved")(TEXTS) == expected


def test_a_mistyped_file_is_no_text(runs):
    run = runs("classifier")
    texts = ["a pear", "tickets.cvs", "What goes in requirements.txt"]
    cli("predict", run, texts[0], "--text", texts[1], "--text", texts[2], "--output", "out.jsonl")
    written = Path("out.jsonl").read_text()
    assert [json.loads(line)["text"] for line in written.splitlines()] == texts
    for name in (
        "tickets.cvs",
        "tickets",
        "exports/tickets.xlsx",
        "new tickets.cvs",
        "My Documents/tickets",
        "new tickets",
    ):
        with pytest.raises(UsageError, match=r"no file or folder .* --text"):
            cli("predict", run, name, "--output", "out.jsonl")
    assert Path("out.jsonl").read_text() == written
    assert cli("predict", runs("full"), texts[2], "--max-tokens", "1") == 0
    with pytest.raises(UsageError, match="no file or folder"):
        cli("predict", runs("full"), "prompts.tx")


def test_a_whole_model_needs_nothing_but_its_file(root):
    shutil.copytree(root / "encoder", "base")
    run = train(*recipe(root, "text_classify"), "model.name=base")
    expected = trainkit.load(run)(TEXTS[0])
    shutil.copy(run / "weights/best.pt", "best.pt")
    shutil.rmtree("base")
    assert trainkit.load("best.pt")(TEXTS[0]) == expected
    assert cli("resume", run, "trainer.steps=6") == 0


def test_remote_code_runs_only_with_trust(root):
    folder = make_decoder("own")
    (folder / "own.py").write_text(
        "from pathlib import Path\nfrom transformers import LlamaConfig, LlamaForCausalLM\nPath('ran').touch()\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(UsageError, match=r"model.trust_remote_code=true"):
        train(*recipe(root, "sft"), "model.name=own")
    assert not Path("ran").exists()
    run = train(*recipe(root, "sft"), "model.name=own", "model.trust_remote_code=true")
    with pytest.raises(UsageError, match="--trust"):
        cli("eval", run)
    assert cli("eval", run, "--trust") == 0


def test_an_export_replaces_only_an_earlier_one(runs):
    run = runs("lora")
    exported(run, "AutoModelForCausalLM", adapter=True)
    exported(run, "AutoModelForCausalLM")
    assert not Path("out/adapter_config.json").exists()
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(UsageError, match=r"notes.txt would be lost"):
        exported(run, "AutoModelForCausalLM")

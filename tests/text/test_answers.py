"""Scores of generated answers, streaming, `chat`, and published models in the place of a run."""

import io
import json
import threading
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import transformers
from rouge_score.rouge_scorer import RougeScorer

import trainkit
from tests.support import cli, command, summary, train
from tests.text.making import assistant, labelled, make_decoder, recipe, user, write_csv
from trainkit import UsageError
from trainkit.data.text.chats import Chats
from trainkit.metrics.answers import scorers_for
from trainkit.runs.folder import RunFolder
from trainkit.tasks.text import answers

VAL = labelled(9, seed=1)
NAMES = "exact_match", "rouge_l", "bleu", "is_short"
METRICS = f"task.metrics=[exact_match,rouge_l,bleu,{{_target_:{__name__}.is_short}}]"


def is_short(answer, references):
    return len(answer) < max(map(len, references))


def references(text, label):
    return [f"It is a {label}.", f"It is a very old {label} here."][: 1 + len(text) % 2]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    write_csv(folder / "train.csv", [(text, f"It is a {label}.") for text, label in labelled(60)], ("prompt", "answer"))
    both = [(text, one) for text, label in VAL for one in references(text, label)]
    write_csv(folder / "val.csv", sorted(both, key=lambda row: row[1]), ("prompt", "answer"))  # apart from each other
    return folder


@pytest.fixture(scope="module")
def run(root, data, tmp_path_factory):
    longer = ["model.lora=null", "trainer.steps=40", "task.max_tokens=12", "monitor.metric=val/bleu"]
    return train(*recipe(root, "sft"), f"data.root={data}", *longer, METRICS, f"run.dir={tmp_path_factory.mktemp('r')}")


def scores_of(model):
    found, wanted = model([text for text, _ in VAL], max_tokens=12), [references(*row) for row in VAL]
    found = [one.strip() for one in found]
    streams = [[own[number] if number < len(own) else None for own in wanted] for number in range(2)]
    rouge, both = RougeScorer(["rougeL"]), list(zip(found, wanted, strict=True))
    return {
        "val/exact_match": np.mean([one in own for one, own in both]),
        "val/rouge_l": np.mean([rouge.score_multi(own, one)["rougeL"].fmeasure for one, own in both]),
        "val/bleu": sacrebleu.corpus_bleu(found, streams).score,
        "val/is_short": np.mean([is_short(*pair) for pair in both]),
    }


def evaluated(capsys, *arguments):
    capsys.readouterr()
    assert cli("eval", *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


def test_the_scores_are_those_of_the_libraries_beside_those_of_the_base(root, run):
    expected, ended = scores_of(trainkit.load(run)), summary(run)
    assert 0 < expected["val/bleu"] < 100 and 0 < expected["val/exact_match"] < 1
    assert {name: ended["result"]["metrics"][name] for name in expected} == pytest.approx(expected)
    assert ended["intervals"]["val/bleu"][0] < expected["val/bleu"] < ended["intervals"]["val/bleu"][1]
    assert f"{len(VAL)} prompts; baseline" in (run / "train.log").read_text()  # which are fewer than the rows
    before = scores_of(trainkit.load(root / "decoder"))
    for name in "val/bleu", "val/exact_match", "val/is_short":
        assert ended["baselines"][name]["value"] == pytest.approx(before[name])


def test_a_run_shows_the_answers_before_and_after_without_markup(root, run):
    sections = RunFolder(run).evaluation(summary(run)["result"]["evaluation"])["sections"]
    (table,) = [one["columns"] for one in sections if one["id"] == "samples"]
    assert set(table["prompt"]) <= {text for text, _ in VAL}
    assert table["before training"] == trainkit.load(root / "decoder")(table["prompt"], max_tokens=12)
    assert table["generated"] == trainkit.load(run)(table["prompt"])
    assert (
        "before training" in (run / "report.html").read_text() and "before training" in (run / "train.log").read_text()
    )


def test_neither_the_batch_size_nor_the_ranks_change_a_score(run, capsys, monkeypatch):
    logged = {f"val/{name}": summary(run)["result"]["metrics"][f"val/{name}"] for name in NAMES}
    on_two = json.loads(command("eval", run, "trainer.processes=2", "eval.batch_size=2", "--json", "--trust").stdout)
    monkeypatch.setattr(answers, "_TOKENS_IN_A_BATCH", 100)
    for found in on_two, evaluated(capsys, run, "eval.batch_size=1", "--trust"):
        assert {name: found[name] for name in logged} == logged


def test_eval_saves_the_answers_even_without_a_score(run):
    assert cli("eval", run, "task.metrics=[]", "--save", "saved.jsonl", "--trust") == 0
    saved = [json.loads(line) for line in Path("saved.jsonl").read_text().splitlines()]
    assert [row["generated"] for row in saved] == trainkit.load(run)([row["prompt"] for row in saved])
    assert all(row["expected"] == row["answer"] for row in saved)


def test_a_published_model_is_scored_and_predicts_as_transformers_does(root, data, run, capsys):
    found = evaluated(capsys, root / "decoder", f"data.root={data}", "task.metrics=[bleu]", "task.max_tokens=12")
    for name in "val/bleu", "val/loss":
        assert found[name] == pytest.approx(summary(run)["baselines"][name]["value"])
    assert cli("predict", root / "decoder", "--text", "a pear", "--max-tokens", "5", "-o", "out.jsonl") == 0
    tokenizer = transformers.AutoTokenizer.from_pretrained(root / "decoder")
    given = tokenizer.apply_chat_template([user("a pear")], add_generation_prompt=True, return_tensors="pt")
    ids = transformers.AutoModelForCausalLM.from_pretrained(root / "decoder").generate(**given, max_new_tokens=5)
    assert json.loads(Path("out.jsonl").read_text())["answer"] == tokenizer.decode(ids[0, -5:]).strip(" ")
    Path("lora").mkdir()
    Path("lora/adapter_config.json").touch()
    for arguments, message in [
        (["chat", "lora"], "holds only adapters"),
        (["eval", root / "decoder"], "has no data of its own"),
        (["chat", root / "encoder"], "is not a chat model"),
        (["chat", "runs/absent"], r"no run folder or weights file runs/absent\.$"),
        (["chat", root / "decoder", "--weights", "best"], "are for a run"),
    ]:
        with pytest.raises(UsageError, match=message):
            cli(*arguments)


def test_fewer_evaluated_rows_keep_all_references_of_their_prompts(root, data):
    whole, part = (Chats(root=str(data), tokenizer=f"{root}/decoder", max_eval_samples=n).load().val for n in (None, 7))
    assert 4 <= len(part) <= 7 and np.isin(whole.hashes(), part.hashes()).sum() == len(part)


def test_rouge_counts_the_words_of_any_script():
    answered = [("это груша", ["Это слива."]), ("这是梨", ["这是李"])]
    assert scorers_for(["rouge_l"])["rouge_l"](np.arange(2), answered).by_sample() == pytest.approx([1 / 2, 2 / 3])


@pytest.mark.parametrize(
    ("name", "metric", "message"), [("sft", "blue", "Did you mean bleu"), ("char_gpt", "bleu", "has none")]
)
def test_unsuited_metrics_are_refused(root, name, metric, message):
    with pytest.raises(UsageError, match=message):
        train(*recipe(root, name), f"task.metrics=[{metric}]")


@pytest.mark.parametrize("temperature", [0.0, 2.0])
def test_a_stream_adds_up_to_the_answer(root, run, temperature):
    """A random model writes single bytes, so characters arrive in parts."""
    chat = [user("a pear"), assistant("It is a fruit."), user("the old saw")]
    for model in trainkit.load(run), trainkit.load(root / "decoder"):
        stream = model.stream(chat, max_tokens=40, temperature=temperature)
        pieces = list(stream)
        assert len(pieces) > 2 and "".join(pieces) == model(chat, max_tokens=40, temperature=temperature)
        assert stream.is_complete == (stream.answer_tokens < 40)


def test_a_stream_holds_back_the_markup_around_an_answer():
    template = (
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ 'old: ' + m.content + ' pear' if m.role == 'assistant' "
        "else m.content }}<|end|>{% endfor %}{{ '<|start|>assistant\n' if add_generation_prompt }}"
    )
    output = trainkit.load(make_decoder("model", template=template)).output
    (ids,) = output.text.tokenizer.encode(["old: é pear saw pear"])
    settled = [output.settled_text(ids[:count]) for count in range(len(ids) + 1)]
    assert settled[-1] == output.as_text(ids) == "é pear saw" and all(map(settled[-1].startswith, settled))


def test_leaving_a_stream_stops_the_model(root):
    model, calls, resumed = trainkit.load(root / "decoder"), [], threading.Event()
    model.model.network.register_forward_hook(lambda *_: calls.append(len(calls) > 8 and resumed.wait(0.05)))
    for _ in model.stream("a pear", max_tokens=200):
        break
    assert len(calls) < 100 and not any(one.name.startswith("generation") for one in threading.enumerate())


def test_chat_keeps_the_history_until_it_is_cleared_or_too_long(root, monkeypatch, capsys):
    long = "pear " * 120
    monkeypatch.setattr("sys.stdin", io.StringIO(f"a pear\nthe\\\nsaw\n/clear\n{long}\n{long}\n/exit\nnever\n"))
    assert cli("chat", root / "decoder", "--max-tokens", "6", "--system", "Hm") == 0
    printed = capsys.readouterr()
    model, system = trainkit.load(root / "decoder"), {"role": "system", "content": "Hm"}
    first, alone = (model([system, user(text)], max_tokens=6) for text in ("a pear", long))
    second = model([system, user("a pear"), assistant(first), user("the\nsaw")], max_tokens=6)
    shown = (trainkit.foundations.terminal.text(one).plain + "\n" for one in (first, second, alone, alone))
    assert printed.out == "".join(shown) and "forgets the oldest 1 turn" in printed.err

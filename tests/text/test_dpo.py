"""`experiment=dpo`. test_training has it on two ranks, killed and resumed."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import trainkit
from tests import toys
from tests.support import assert_same, assert_same_run, cli, load, rows, summary, train
from tests.text import ranks
from tests.text.making import CHAT_TEMPLATE, assistant, make_decoder, pairs, recipe, user, write_csv, write_jsonl
from tests.text.test_answers import evaluated
from trainkit import Interrupted, UsageError
from trainkit.data.text.preferences import Preferences
from trainkit.engine.precomputed import Precomputed
from trainkit.recipes.dpo import DPO

PROMPT = [user("The pear is")]
FORMS = {
    "texts": {"prompt": "The pear is", "chosen": "red.", "rejected": "really old."},
    "messages": {"prompt": PROMPT, "chosen": [assistant("red.")], "rejected": [assistant("really old.")]},
    "implicit": {"chosen": [*PROMPT, assistant("red.")], "rejected": [*PROMPT, assistant("really old.")]},
    "implicit texts": {"chosen": "The pear is red.", "rejected": "The pear is really old."},
    "hh-rlhf": {
        "chosen": "\n\nHuman: The pear is\n\nAssistant: red.",
        "rejected": "\n\nHuman: The pear is\n\nAssistant: really old.",
    },
    "sharegpt": {
        "conversations": [{"from": "human", "value": "The pear is"}],
        "chosen": {"from": "gpt", "value": "red."},
        "rejected": {"from": "gpt", "value": "really old."},
    },
}
FORMS["ultrafeedback"] = FORMS["implicit"] | {"prompt": "The pear is", "messages": FORMS["implicit"]["chosen"]}


def loaded(root, file, **options):
    return Preferences(root=str(file), tokenizer=f"{root}/decoder", val_fraction=0, **options).load().train


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_pair(root, form):
    row = FORMS[form] | {"system": "Hm"}
    cells = [one if isinstance(one, str) else json.dumps(one) for one in row.values()]
    prompt = "<|start|>system\nHm<|end|>\n<|start|>user\nThe pear is<|end|>\n<|start|>assistant\n"
    for file in write_jsonl("a.jsonl", [row]), write_csv("a.csv", [cells], list(row)):
        assert loaded(root, file).shown(0) == f"{prompt}⟦red.<|end|>⟧\n{prompt}⟦really old.<|end|>⟧"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "a", "chosen": "b", "rejected": "b"}, "are the same"),
        ({"prompt": "a", "chosen": "b", "rejected": " "}, "rejected answer is empty"),
        ({"chosen": "b", "rejected": "c"}, "has no prompt"),
        (
            {"chosen": [user("a"), assistant("b")], "rejected": [user("c"), assistant("b")]},
            "begin with the same prompt",
        ),
        ({"prompt": "a", "answer": "b"}, "data.chosen_column"),
    ],
)
def test_a_row_that_is_no_preference_is_refused(root, row, message):
    with pytest.raises(UsageError, match=message):
        loaded(root, write_jsonl("a.jsonl", [row]))


def test_both_answers_of_a_long_pair_follow_the_same_shortened_prompt(root):
    earlier = [user("saw " * 20), assistant("old")]
    long = {"prompt": [*earlier, *PROMPT], "chosen": "red.", "rejected": "pear " * 30}
    split = loaded(root, write_jsonl("a.jsonl", [long, long | {"chosen": "pear " * 99}]), max_length=90)
    chosen, rejected = split.samples(np.arange(len(split)))  # the second pair cannot fit
    assert "saw" not in split.shown(0) and split.token_counts().tolist() == [2 * len(rejected.tokens)]
    assert_same(*(torch.tensor(one.tokens[~one.loss_mask].astype(int)) for one in (chosen, rejected)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([], {}),
        (["task.loss=ipo", "task.beta=0.5"], {"loss_type": ["ipo"], "beta": 0.5}),
        (["task.normalise_length=true"], {"loss_type": ["sigmoid_norm"]}),
        (["task.sft_weight=0.3"], {"loss_type": ["sigmoid", "sft"], "loss_weights": [1.0, 0.3]}),
    ],
)
def test_two_steps_have_the_losses_and_gradients_of_trl(root, ours, theirs):
    """With plain SGD, the weights show the gradients. TRL also scores what a template writes after the end token."""
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    base = make_decoder("base", template=CHAT_TEMPLATE.replace("<|end|>\n", "<|end|>"))
    common = [f"model.name={base}", "model.lora=null", f"data.root={write_jsonl('a.jsonl', pairs(7))}"]
    common += ["data.val_fraction=0", "trainer.steps=2", "trainer.micro_batch_size=3", "log.every=1steps"]
    run = train(
        *ranks.steady(root, "dpo"), *common, "schedule=constant", "optimizer.weight_decay=0", "task.sft_weight=0", *ours
    )

    settings = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    settings |= {"max_steps": 2, "logging_steps": 1, "bf16": False, "use_cpu": True, "save_strategy": "no"}
    peer = trl.DPOTrainer(
        str(base),
        args=trl.DPOConfig("peer", **settings, **theirs),
        train_dataset=datasets.Dataset.from_list(pairs(7)),
        processing_class=transformers.AutoTokenizer.from_pretrained(base),
    )
    peer.train()
    losses = [row["train/loss"] for row in rows(run)]
    assert losses == pytest.approx([row["loss"] for row in peer.state.log_history[:2]], abs=1e-4)
    assert losses[1] != pytest.approx(losses[0], abs=1e-3)
    assert_same(dict(load(run)["model"]), dict(peer.model.state_dict(prefix="network.")), 1e-5)


@pytest.fixture(scope="module")
def after_sft(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dpo")
    for split, count, seed in ("train", 28, 5), ("val", 9, 6):
        write_jsonl(folder / f"pairs/{split}.jsonl", pairs(count, seed))
    sft = train(*recipe(root, "sft"), f"run.dir={folder}/sft")
    return [*recipe(root, "dpo"), f"data.root={folder}/pairs", f"init_from={sft}", "optimizer.lr=0.02"], sft, folder


def margins(model, reference, asked):
    def log_probability(one, chat):
        ids = one.input.text.tokenizer.for_transformers.apply_chat_template(chat)["input_ids"][:-1]
        start = len(one.input.encode(one.input.given(chat[:-1])))
        return one.model(torch.tensor([ids]))[0].log_softmax(1)[range(start - 1, len(ids) - 1), ids[start:]].sum()

    def reward(chat):
        return 0.1 * (log_probability(model, chat) - log_probability(reference, chat)).item()

    return np.array([reward(row["prompt"] + row["chosen"]) - reward(row["prompt"] + row["rejected"]) for row in asked])


def test_the_reference_is_the_sft_run_and_meets_each_pair_once(after_sft, monkeypatch):
    (common, sft, _), seen = after_sft, []
    fill = Precomputed.fill
    monkeypatch.setattr(Precomputed, "fill", lambda own, name: seen.append(name) or fill(own, name))
    common = [*common, "trainer.steps=8", ranks.MISHAP]
    toys.arm()
    with pytest.raises(Interrupted):
        train(*common, "run.dir=broken")
    run = train(*common, "run.dir=broken")
    assert seen == ["train", "val"]
    assert_same_run(run, train(*common))

    expected, ended = margins(trainkit.load(run), trainkit.load(sft), pairs(9, 6)), summary(run)
    found = ended["result"]["metrics"]
    assert found["val/reward_margin"] == pytest.approx(expected.mean(), abs=1e-4) and expected.mean() > 0
    assert found["val/preference_accuracy"] == pytest.approx((expected > 0).mean())
    chosen, rejected = (
        np.array([len(row[name][0]["content"]) for row in pairs(9, 6)]) for name in ("chosen", "rejected")
    )
    assert (found["val/chosen_length"], found["val/rejected_length"]) == pytest.approx((chosen.mean(), rejected.mean()))
    assert ended["baselines"]["val/preference_accuracy"]["value"] == pytest.approx((chosen > rejected).mean())
    assert found["val/answer_length"] > 0


def test_eval_needs_the_starting_model_only_for_other_pairs(after_sft, capsys):
    common, sft, _ = after_sft
    run = train(*common, f"init_from={shutil.copy(sft / 'weights/best.pt', 'start.pt')}")
    other = f"data.root={write_jsonl('other.jsonl', pairs(5, 9))}"
    expected = margins(trainkit.load(run), trainkit.load(sft), pairs(5, 9)).mean()
    assert evaluated(capsys, run, other)["val/reward_margin"] == pytest.approx(expected, abs=1e-4)
    shutil.copy(run / "weights/final.pt", "start.pt")
    with pytest.raises(UsageError, match="no longer holds the weights"):
        cli("eval", run, other)
    Path("start.pt").unlink()
    logged = summary(run)["result"]["metrics"]["val/reward_margin"]
    assert evaluated(capsys, run, "--save", "saved.csv")["val/reward_margin"] == pytest.approx(logged)
    with pytest.raises(UsageError, match="samples have changed"):
        cli("resume", run, "trainer.steps=6", "data.max_eval_samples=3", "--accept", "data")


def test_a_model_with_dropout_starts_level_with_its_reference(root):
    run = train(*recipe(root, "dpo"), f"model.name={root}/gpt2", "task.sft_weight=0", "trainer.steps=1")
    assert rows(run)[0]["train/loss"] == pytest.approx(np.log(2), abs=1e-5)


def test_the_time_left_does_not_count_the_reference_pass(root, monkeypatch):
    hours, clock, fill = [], time.perf_counter, Precomputed.fill
    monkeypatch.setattr("trainkit.engine.clocks.time.perf_counter", lambda: clock() + 3600 * len(hours))
    monkeypatch.setattr(Precomputed, "fill", lambda own, name: hours.append(name) or fill(own, name))
    run = train(*recipe(root, "dpo"), "trainer.steps=2")
    first = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
    assert first["time/eta"] < 3600 < summary(run)["seconds"]["evaluation"]


def test_check_takes_steps_against_the_reference(root, monkeypatch):
    seen, step = [], DPO.train_step
    monkeypatch.setattr(DPO, "train_step", lambda *given: seen.append(out := step(*given)) or out)
    assert cli("check", *recipe(root, "dpo"), "optimizer.lr=0.02") == 0
    assert seen[-1]["reward_margin"] > 0


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("dpo", "task.beta=0", "must be above 0"),
        ("dpo", "task.loss=hinge", "sigmoid"),
        ("sft", "task=dpo", "data=preferences"),
    ],
)
def test_mistakes_are_refused(root, name, override, message):
    with pytest.raises(UsageError, match=message):
        train(*recipe(root, name), override)

"""Which tokens of a chat are scored."""

import itertools
import json
from pathlib import Path

import pytest

from tests.support import cli
from tests.text.making import CHAT_TEMPLATE, assistant, recipe, user, write_csv, write_jsonl
from tests.text.test_data import said, whole
from trainkit import UsageError
from trainkit.data.text.chats import Chats

TEMPLATES = {
    "stock": CHAT_TEMPLATE,
    "spaces around answers": (
        "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
        "{% else %} {{ m.content }} <|end|>{% endif %}{% endfor %}"
    ),
    "the last answer differs": (
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ '(final)\n' if loop.last and m.role == 'assistant' }}"
        "{{ m.content }}<|end|>\n{% endfor %}{{ '<|start|>assistant\n(final)\n' if add_generation_prompt }}"
    ),
}
# Each answer also stands in a question, or is a word of the template.
CHAT = [user("Say pear"), assistant("pear"), user("Who are you?"), assistant("assistant"), user("é?"), assistant("é🙂")]


def load(root, path, **options):
    return Chats(**{"root": str(path), "tokenizer": f"{root}/decoder", "val_fraction": 0, **options}).load()


def marked(data):
    """Each sample as its model gets it, with brackets around what is scored."""
    batch = whole(data.splits()["train"])
    decode = data.info.text.tokenizer.decode
    texts = []
    for ids, target, length in zip(batch["input"]["input_ids"], batch["target"], batch["meta"]["length"], strict=True):
        assert (target[length:] < 0).all()
        tokens = [*ids[:length].tolist(), int(target[length - 1])]
        is_scored = [False, *(target[:length] >= 0).tolist()]
        assert target[target >= 0].tolist() == [token for token, yes in zip(tokens, is_scored, strict=True) if yes]
        edges = [0, *(n for n in range(1, len(tokens)) if is_scored[n] != is_scored[n - 1]), len(tokens)]
        parts = [decode(tokens[start:end]) for start, end in itertools.pairwise(edges)]
        texts.append("".join(f"⟦{part}⟧" if number % 2 else part for number, part in enumerate(parts)))
    return texts


def test_each_answer_and_its_end_token_are_scored_though_it_is_the_pad_token(root):
    data = load(root, write_jsonl("a.jsonl", [{"messages": CHAT}, {"messages": [user("Hi"), assistant(" Ho\n")]}]))
    assert data.info.text.tokenizer.pad_id == data.info.text.tokenizer.end_id
    system = "<|start|>system\nBe brief.<|end|>\n"
    turn = "<|start|>user\n{}<|end|>\n<|start|>assistant\n⟦{}<|end|>⟧".format
    assert marked(data) == [
        system + "\n".join([turn("Say pear", "pear"), turn("Who are you?", "assistant"), turn("é?", "é🙂")]),
        system + turn("Hi", "Ho"),
    ]


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_text_is_that_of_transformers(root, name):
    from transformers import AutoTokenizer

    Path("own.jinja").write_text(TEMPLATES[name])
    (found,) = marked(load(root, write_jsonl("a.jsonl", [{"messages": CHAT}]), chat_template="own.jinja"))
    tokenizer = AutoTokenizer.from_pretrained(root / "decoder")
    expected = tokenizer.apply_chat_template(CHAT, chat_template=TEMPLATES[name], tokenize=False)
    assert found.replace("⟦", "").replace("⟧", "") == expected.rstrip("\n")
    answers = [part.partition("⟧")[0].replace(" ", "") for part in found.split("⟦")[1:]]
    assert answers == ["pear<|end|>", "assistant<|end|>", "é🙂<|end|>"]


def test_all_that_follows_the_prompt_is_scored(root, capsys):
    path = write_csv("a.csv", [("Hi", "42")], ("prompt", "answer"))
    assert marked(load(root, path, chat_template="plain")) == ["User: Hi\nAssistant:⟦ 42<|end|>⟧"]
    thinking = CHAT_TEMPLATE.replace(
        "{{ message.content", "{{ '<think/>' if loop.last and loop.index0 }}{{ message.content"
    )
    Path("own.jinja").write_text(thinking)
    assert marked(load(root, path, chat_template="own.jinja"))[0].endswith("assistant\n⟦<think/>42<|end|>⟧")
    assert "ends a prompt" not in said(capsys)
    Path("own.jinja").write_text(CHAT_TEMPLATE.replace("assistant\n{% endif", "assistant\n<think>{% endif"))
    load(root, path, chat_template="own.jinja")
    assert "ends a prompt with '<think>'" in said(capsys)


def test_a_key_that_first_comes_late_is_used(root):
    rows = [{"instruction": "a", "output": "b"}] * 1100 + [{"instruction": "a", "input": "late", "output": "b"}]
    assert "late" in marked(load(root, write_jsonl("a.jsonl", rows)))[-1]


def test_a_base_model_gets_a_plain_template(root):
    data = load(root, write_csv("a.csv", [("Hi", "a pear")], ("prompt", "answer")), tokenizer=f"{root}/gpt2")
    assert marked(data) == ["User: Hi\nAssistant:⟦ a pear<|end|>⟧"]


FORMS = {
    "columns": lambda: write_csv("a.csv", [("Name it\n\na pear", "fruit")], ("question", "response")),
    "alpaca": lambda: write_jsonl("a.jsonl", [{"instruction": "Name it", "input": "a pear", "output": "fruit"}]),
    "sharegpt": lambda: write_jsonl(
        "a.jsonl",
        [{"conversations": [{"from": "human", "value": "Name it\n\na pear"}, {"from": "gpt", "value": "fruit"}]}],
    ),
    "json in a cell": lambda: write_csv(
        "a.csv", [[json.dumps([user("Name it\n\na pear"), assistant("fruit")])]], ["messages"]
    ),
    "lists in columns": lambda: write_jsonl(
        "a.jsonl", [{"prompt": [user("Name it\n\na pear")], "completion": [assistant("fruit")]}]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_usual_forms_give_the_same_chat(root, form):
    data = load(root, FORMS[form](), chat_template="plain", system="Hm")
    assert marked(data) == ["System: Hm\nUser: Name it\n\na pear\nAssistant:⟦ fruit<|end|>⟧"]


def test_samples_with_no_scored_token_are_reported(root, capsys):
    chats = [[user("a"), assistant("b")], [user("only a question")], [user("long " * 50), assistant("b")]]
    data = load(root, write_jsonl("a.jsonl", [{"messages": chat} for chat in chats]), max_length=60)
    assert len(data.splits()["train"]) == 1
    assert "2 train sample(s) have no scored token, and are left out: a.jsonl, line 2, a.jsonl, line 3" in said(capsys)


def test_bad_chats_are_named(root):
    chats = [CHAT, "hello", [user("a"), {"role": "asistant", "content": "b"}], [user("a"), assistant("")]]
    with pytest.raises(UsageError, match=r"(?s)3 row.*line 2: .*line 3: .*asistant.*line 4: "):
        load(root, write_jsonl("a.jsonl", [{"messages": chat} for chat in chats]))


def test_a_template_that_never_ends_an_answer_is_refused(root):
    Path("own.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    with pytest.raises(UsageError, match="would never learn to stop"):
        load(root, root / "chats.jsonl", chat_template="own.jinja")


def test_check_marks_the_scored_tokens(root, capsys):
    cli("check", *recipe(root, "sft"))
    assert "<|start|>assistant ⟦It is a " in said(capsys)

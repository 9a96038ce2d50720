"""Which tokens of a chat are scored."""

import itertools
import json
import re
from pathlib import Path

import pyarrow.parquet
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


def test_all_that_follows_the_prompt_is_scored(root):
    path = write_csv("a.csv", [("Hi", "42")], ("prompt", "answer"))
    assert marked(load(root, path, chat_template="plain")) == ["User: Hi\nAssistant:⟦ 42<|end|>⟧"]
    thinking = CHAT_TEMPLATE.replace(
        "{{ message.content", "{{ '<think/>' if loop.last and loop.index0 }}{{ message.content"
    )
    Path("own.jinja").write_text(thinking)
    assert marked(load(root, path, chat_template="own.jinja"))[0].endswith("assistant\n⟦<think/>42<|end|>⟧")
    Path("own.jinja").write_text(CHAT_TEMPLATE.replace("assistant\n{% endif", "assistant\nWell: {% endif"))
    assert marked(load(root, path, chat_template="own.jinja"))[0].endswith("assistant\nWell: ⟦42<|end|>⟧")


REWRITING = (
    "{% for m in messages %}{{ m.role }}:{{ '(final)' if loop.last and m.role == 'assistant' }}"
    "{{ m.content }}<|end|>{% endfor %}{{ 'assistant:(final)' if add_generation_prompt }}"
)


def test_a_chat_whose_earlier_turns_are_rewritten_gives_a_sample_for_each_answer(root, capsys):
    Path("own.jinja").write_text(REWRITING)
    chats = [[user(f"a{n}"), assistant("b"), user("c"), assistant("d")] for n in range(20)]
    path = write_jsonl("a.jsonl", [{"messages": chat} for chat in chats])
    assert marked(load(root, path, chat_template="own.jinja"))[:2] == [
        "user:a0<|end|>assistant:(final)⟦b<|end|>⟧",
        "user:a0<|end|>assistant:b<|end|>user:c<|end|>assistant:(final)⟦d<|end|>⟧",
    ]
    assert "20 chat(s) give several samples" in said(capsys)
    splits = load(root, path, chat_template="own.jinja", val_fraction=0.4).splits().values()
    train, val = ({split.name(index) for index in range(len(split))} for split in splits)
    assert val and not train & val and sum(map(len, splits)) == 40

    sft = [*recipe(root, "sft"), "data.root=a.jsonl", "data.chat_template=own.jinja"]
    cli("check", *sft, "--sample", "13")
    shown = said(capsys)
    assert shown.count("a.jsonl, line 13") == shown.count("user:a12<") == 2 and "⟦d<|end|>⟧" in shown
    with pytest.raises(UsageError, match="no sample comes from '21'"):
        cli("check", *sft, "--sample", "21")


def test_verbatim_chats_are_written_whole_and_cut_off(root):
    Path("own.jinja").write_text(REWRITING)
    rows = [{"messages": [user("a"), assistant("b") | {"train": False}, user("c"), assistant("d")]}]
    assert marked(load(root, write_jsonl("a.jsonl", rows), chat_template="own.jinja", verbatim_chats=True)) == [
        "user:a<|end|>assistant:⟦b<|end|>⟧user:c<|end|>assistant:(final)⟦d<|end|>⟧"
    ]


def test_a_long_chat_is_split_at_its_turns_and_keeps_its_system_message(root, capsys):
    turns = [message for n in range(12) for message in (user(f"q{n}"), assistant(f"a{n}" + "~" * 200 * (n == 7)))]
    data = load(root, write_jsonl("a.jsonl", [{"messages": turns}]), chat_template="plain", system="Hm", max_length=120)
    samples = marked(data)
    assert 2 < len(samples) < 8 and data.train.kept_lengths().max() <= 120
    assert all(sample.startswith("System: Hm\nUser: q") for sample in samples)
    assert re.findall("⟦(.*?)⟧", "".join(samples)) == [f" a{n}<|end|>" for n in range(12) if n != 7]
    assert re.search("1 train sample.* left out.*lose their oldest turns", said(capsys))


def test_template_options_reach_training_and_predict(root):
    Path("own.jinja").write_text("{{ mood }} " + CHAT_TEMPLATE)
    rows = [{"prompt": "a", "answer": "b"}, {"prompt": "a", "answer": "b", "chat_template_kwargs": {"mood": "Sad"}}]
    data = load(root, write_jsonl("a.jsonl", rows), chat_template="own.jinja", template_options={"mood": "Glad"})
    assert [sample.split()[0] for sample in marked(data)] == ["Glad", "Sad"]
    assert data.info.text.tokenizer.decode(data.input.encode(data.input.given("a"))).startswith("Glad")
    with pytest.raises(UsageError, match=r"template_options.mod: the chat template has no such variable"):
        load(root, "a.jsonl", chat_template="own.jinja", template_options={"mod": 1})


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


def sharegpt(*turns):
    return [{"from": role, "value": text, **dict(flags)} for role, text, *flags in turns]


@pytest.mark.parametrize(
    ("row", "is_scored"),
    [
        ({"history": [["a", "b"]], "instruction": "c", "output": "d"}, True),
        ({"messages": [user("a"), assistant("b") | {"weight": 0}, user("c"), assistant("d") | {"weight": 1}]}, False),
        (
            {"conversations": sharegpt(("human", "a"), ("gpt", "b", ("train", False)), ("human", "c"), ("gpt", "d"))},
            False,
        ),
        ({"prompt": [user("a"), assistant("b"), user("c")], "completion": [assistant("d")]}, False),
    ],
)
def test_earlier_turns_are_scored_as_their_form_says(root, row, is_scored):
    earlier = "⟦ b<|end|>⟧" if is_scored else " b<|end|>"
    assert marked(load(root, write_jsonl("a.jsonl", [row]), chat_template="plain")) == [
        f"User: a\nAssistant:{earlier}\nUser: c\nAssistant:⟦ d<|end|>⟧"
    ]


WITH_TOOLS = (
    "{{ tools | map(attribute='function') | list | tojson if tools }}"
    "{% for m in messages %}{{ m.role }}:{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|end|>{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}"
)


def openai(name="f", arguments='{"x": 1}'):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "c", "content": "2"}
    function = {"name": "f", "parameters": {"properties": {"x" if name == "f" else "y": {"type": "integer"}}}}
    messages = [user("a"), {"role": "assistant", "content": None, "tool_calls": [call]}, result, assistant("b")]
    return {"messages": messages, "tools": [{"type": "function", "function": function}]}


def in_parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet")
    return "a.parquet"


FUNCTION = openai()["tools"][0]["function"]
CALL = {"name": "f", "arguments": {"x": 1}}
TOOL_FORMS = {
    "openai": lambda: write_jsonl("a.jsonl", [openai()]),
    "openai's older one": lambda: write_jsonl(
        "a.jsonl",
        [
            {
                "messages": [
                    user("a"),
                    {"role": "assistant", "function_call": {"name": "f", "arguments": '{"x": 1}'}},
                    {"role": "function", "name": "f", "content": "2"},
                    assistant("b"),
                ],
                "functions": [FUNCTION],
            }
        ],
    ),
    "llama-factory": lambda: write_jsonl(
        "a.jsonl",
        [
            {
                "conversations": sharegpt(
                    ("human", "a"), ("function_call", json.dumps(CALL)), ("observation", "2"), ("gpt", "b")
                ),
                "tools": json.dumps([FUNCTION]),
            }
        ],
    ),
    "parquet": lambda: in_parquet([openai("f", {"x": 1}), openai("g", {"y": 1})]),
}


@pytest.mark.parametrize("form", TOOL_FORMS)
def test_the_forms_of_a_tool_call_give_the_same_chat(root, form):
    Path("own.jinja").write_text(WITH_TOOLS)
    assert marked(load(root, TOOL_FORMS[form](), chat_template="own.jinja"))[0] == (
        f"{json.dumps([FUNCTION])}user:a<|end|>assistant:⟦{json.dumps(CALL)}<|end|>⟧tool:2<|end|>assistant:⟦b<|end|>⟧"
    )


def answered(**fields):
    return {"messages": [user("a"), assistant("b") | fields]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (openai(), "leaves out the tool definitions. data.chat_template"),
        (answered(tool_calls=[CALL]), "leaves out .*tool call. data.chat_template"),
        (
            answered(tool_calls=[{"name": "f", "arguments": "{x"}]),
            "arguments of the tool call in message 2 are not JSON",
        ),
        (answered(weight=0.5), "has the weight 0.5"),
        (answered(train_detail=[{"begin_offset": 0, "end_offset": 1, "train": False}]), "scored whole"),
        (answered(content="b<|end|>c"), "where the model stops"),
        ({"messages": [user("a") | {"train": True}, assistant("b")]}, "only answers are scored"),
        ({"messages": [user("a") | {"name": "Al"}, user("c") | {"name": "Bo"}, assistant("b")]}, "speakers"),
        (answered() | {"images": ["a.png"]}, "it has images"),
        (answered() | {"kto_tag": False}, "marks a bad answer"),
    ],
)
def test_a_field_that_cannot_be_applied_is_refused(root, row, message):
    with pytest.raises(UsageError, match=f"line 1: .*{message}"):
        load(root, write_jsonl("a.jsonl", [row]))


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


def test_a_template_without_tools_is_blamed_and_not_the_row(root, capsys):
    path = write_jsonl("a.jsonl", [openai(), answered()])
    with pytest.raises(UsageError, match=r"(?s)^The model's chat template cannot write 1 of the chats.*model\.name"):
        load(root, path)
    load(root, path, skip_unreadable=True)
    assert "template cannot write 1 of the chats" in "".join(capsys.readouterr())

"""The templates that real models come with, as the TRL package holds them."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.text import making
from tests.text.making import assistant, user
from trainkit.data.columns.chat import Chat, messages_in
from trainkit.data.inputs.texts import ChatPrompts
from trainkit.data.readers.rows import BadRow
from trainkit.data.text.chat_samples import ChatSampler
from trainkit.data.text.chat_template import with_defaults
from trainkit.data.text.tokenizers import Subwords, Tokenization
from trainkit.foundations.hub import Repository

TRL = importlib.util.find_spec("trl")
FILES = sorted(Path(TRL.origin).with_name("chat_templates").glob("*.jinja")) if TRL else []
STOCK = {path.stem: path.read_text() for path in FILES if not path.stem.endswith("_training")}
pytestmark = pytest.mark.skipif(not TRL, reason="needs TRL")

# Each word in capitals must reach the model.
PLACE = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "TOOL1", "description": "PURPOSE1", "parameters": PLACE}}]
CALL = {"id": "call_Qx81hTz04", "type": "function", "function": {"name": "TOOL1", "arguments": '{"city": "CITY1"}'}}
RESULT = {"role": "tool", "tool_call_id": CALL["id"], "content": "RESULT1"}
TURNS = [user("ASK1"), assistant("SAY1"), user("ASK2"), assistant("SAY2"), user("ASK3"), assistant("SAY3")]
CHATS = {
    "turns": TURNS,
    "system": [{"role": "system", "content": "RULE1"}, *TURNS[:4]],
    "tools": [TURNS[0], {"role": "assistant", "content": None, "tool_calls": [CALL]}, RESULT, *TURNS[1:4]],
    "reasoning": [
        TURNS[0],
        TURNS[1] | {"reasoning_content": "WHY1"},
        TURNS[2],
        assistant("<think>WHY2</think>SAY2"),
    ],
}


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """It has the special tokens of all the templates, and is told few of those at which their models stop."""
    pattern = r"""<[|｜][^<>\s'"{}]+>|<\w+\|>|\[/?[A-Z_]{4,}\]"""
    pattern += r"|<(?:start|end)_of_\w+>|</?(?:think|assistant|tool_call)>"
    special = sorted({token for source in STOCK.values() for token in re.findall(pattern, source)})
    folder = tmp_path_factory.mktemp("tokenizer")
    making._tokenizer(("<s>", "</s>", *special), bos_token="<s>", eos_token="</s>").save_pretrained(folder)
    found = Subwords.of(Repository(str(folder)))
    stops = "<|END_OF_TURN_TOKEN|>", "<|content_model_end_sampling|>"  # each follows another special token
    return dataclasses.replace(found, stop_ids=list(filter(None, map(found.backend.token_to_id, stops))))


@pytest.fixture(scope="module")
def sampler_for(tokenizer):
    @functools.cache
    def make(name, **options):
        own = dataclasses.replace(tokenizer, chat_template=with_defaults(STOCK[name], options))
        vars(own)["backend"] = tokenizer.backend
        return ChatSampler(own, 10_000), ChatPrompts(Tokenization(own, 10_000, is_chat=True))

    return make


def prompts_and_answers(sampler, case):
    chat = Chat(messages_in(CHATS[case]), TOOLS if case == "tools" else None)
    found = []
    for sample in sampler.samples(chat):
        edges = [*np.flatnonzero(np.diff(sample.loss_mask)) + 1, len(sample.tokens)]
        found += [(sample.tokens[:a], sample.tokens[a:b]) for a, b in zip(edges[::2], edges[1::2], strict=True)]
    return chat, found


def words_in(value):
    return set(re.findall(r"[A-Z]{3,}\d", json.dumps(value)))


def check(sampler, prompts, case):
    tokenizer = prompts.text.tokenizer
    chat, found = prompts_and_answers(sampler, case)
    turns = [number for number, message in enumerate(chat.messages) if message["role"] == "assistant"]
    for turn, (prompt, answer) in zip(turns, found, strict=True):
        before = chat.with_messages(chat.messages[:turn])
        assert prompt == prompts.encode(json.dumps(before))
        asked, written = tokenizer.decode(prompt), tokenizer.decode(answer)
        assert all(word in asked for word in words_in(before) - {"WHY1"})
        assert sorted(re.findall(r"(?:SAY|WHY|CITY|ASK|RULE|RESULT)\d", written)) == sorted(
            words_in(chat.messages[turn]) - {"TOOL1"}
        )
        assert answer[-1] in sampler.template.end_ids
        assert '\\"' not in written
        last_turn = asked.rpartition("ASK")[2].rpartition("RESULT1")[2] + written
        assert last_turn.count("<think>") <= last_turn.count("</think>") <= 1


def transformers_shows_it_all(prompts, case):
    """The reference for a refusal: the template, on its own, fails on this chat or leaves a part of it out."""
    messages, tools = messages_in(CHATS[case]), TOOLS if case == "tools" else None
    messages = messages[:2] if case == "reasoning" else messages
    with contextlib.suppress(Exception):
        text = prompts.text.tokenizer.for_transformers.apply_chat_template(messages, tools=tools, tokenize=False)
        return all(word in text for word in words_in([messages, tools]))


@pytest.mark.parametrize("name", STOCK)
def test_each_answer_follows_the_prompt_of_predict_or_the_template_cannot_write_it(sampler_for, name):
    for case in CHATS:
        sampler, prompts = sampler_for(name)
        try:
            try:
                check(sampler, prompts, case)
            except BadRow as problem:
                if not (advised := re.search(r"template_options\.(\w+)=true", str(problem))):
                    raise
                sampler, prompts = sampler_for(name, **{advised[1]: True})
                check(sampler, prompts, case)
                print("With thinking on:", name)
        except BadRow as problem:
            assert "data.chat_template" in str(problem)
            assert case != "turns" and not transformers_shows_it_all(prompts, case)
            print(f"Refused, {case}: {name}: {problem}")


@pytest.mark.parametrize(
    ("name", "case", "samples", "answer"),
    [
        (
            "qwen2_5",
            "tools",
            1,
            '<tool_call>\n{"name": "TOOL1", "arguments": {"city": "CITY1"}}\n</tool_call><|im_end|>',
        ),
        ("llama3_2", "tools", 1, '{"name": "TOOL1", "parameters": {"city": "CITY1"}}<|eot_id|>'),
        ("qwen3", "reasoning", 2, "<think>\nWHY1\n</think>\n\nSAY1<|im_end|>"),
        ("deepseek_r1_distill", "reasoning", 2, "WHY1\n</think>\n\nSAY1<｜end▁of▁sentence｜>"),
        ("gptoss", "turns", 3, "<|channel|>final<|message|>SAY1<|return|>"),
        ("mistral_7b_v0_3", "system", 2, " SAY1</s>"),
        ("glm4moe", "turns", 1, "\n<think></think>\nSAY1<|user|>"),
        ("gemma4", "tools", 1, '<|tool_call>call:TOOL1{city:<|"|>CITY1<|"|>}<tool_call|><|tool_response>'),
    ],
)
def test_the_first_answer_is_as_the_model_writes_it(sampler_for, name, case, samples, answer):
    sampler, prompts = sampler_for(name)
    chat, found = prompts_and_answers(sampler, case)
    assert prompts.text.tokenizer.decode(found[0][1]) == answer
    assert len(sampler.samples(chat)) == samples


def test_a_template_that_writes_the_date_gets_a_fixed_one(sampler_for):
    _, prompts = sampler_for("llama3_2")
    assert "Today Date: 01 Jan 2025" in prompts.text.tokenizer.decode(prompts.encode(prompts.given("Hi")))

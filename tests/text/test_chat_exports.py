"""A chat model stops, and its export keeps what it was published and trained with."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

import trainkit
from tests.support import assert_same, cli, load, train
from tests.text import making
from tests.text.making import in_bf16, make_decoder, recipe, user, write_jsonl
from trainkit import UsageError
from trainkit.foundations.precision import has_bf16_instructions


def exported(run, *flags):
    assert cli("export", run, "--format", "hf", "--output", "out", *flags) == 0
    return transformers.AutoTokenizer.from_pretrained("out"), transformers.AutoModelForCausalLM.from_pretrained("out")


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_model_learns_to_stop_at_a_token_that_its_base_never_trained(root, is_tied):
    """The end token has the row of the token before it, which wins every tie."""
    model = transformers.AutoModelForCausalLM.from_pretrained(make_decoder("base", tie_word_embeddings=is_tied))
    model.lm_head.weight.data[1] = model.lm_head.weight.data[0]
    model.save_pretrained("base")
    write_jsonl("a.jsonl", [{"prompt": f"Day {number}?", "answer": "pear"} for number in range(20)])
    run = train(*recipe(root, "sft"), "model.name=base", "data.root=a.jsonl", "trainer.steps=30", "model.lora=8")
    assert trainkit.load(run)("Day 3?") == "pear"
    assert all(tensor.numel() < 1000 for tensor in load(run)["model"].values())
    assert cli("export", run, "--format", "hf", "--adapter", "--output", "adapter") == 0
    changed = exported(run)[1].lm_head.weight != model.lm_head.weight
    assert changed.any(1).nonzero().flatten().tolist() == [0, 1]


def test_an_end_token_that_has_moved_only_a_little_counts_as_trained(root):
    """As in SmolLM2-Instruct, whose row for it has a cosine of 0.991 with those of unused tokens."""
    model = transformers.AutoModelForCausalLM.from_pretrained(make_decoder("base"))
    model.lm_head.weight.data[:2] = 1
    model.lm_head.weight.data[1, 0] = 1.55
    model.save_pretrained("base")
    run = train(*recipe(root, "sft"), "model.name=base", "trainer.steps=1", "task.samples=0")
    assert {"lora_" in key for key in load(run)["model"]} == {True}


@pytest.mark.parametrize("lora", [2, "null"])
def test_an_export_keeps_the_published_type_and_settings_and_the_system_message(root, lora):
    settings = {"eos_token_id": [1, 0], "do_sample": True, "temperature": 0.6}
    (in_bf16(root / "decoder", "base") / "generation_config.json").write_text(json.dumps(settings))
    system = 'Say "{{ é }}"\\ %}🙂\nnow'
    run = train(*recipe(root, "sft"), "model.name=base", f"model.lora={lora}", f"data.system='{system}'")
    tokenizer, model = exported(run)
    assert {tensor.dtype for tensor in load_file("out/model.safetensors").values()} == {model.dtype} == {torch.bfloat16}
    assert model.generation_config.to_dict().items() >= settings.items()
    rounded = {name: tensor.bfloat16() for name, tensor in exported(run, "--dtype", "fp32")[1].state_dict().items()}
    assert_same(dict(model.state_dict()), rounded)

    predictor = trainkit.load(run)
    assert predictor.output.stop_ids == [1, 0]
    wanted = torch.bfloat16 if has_bf16_instructions(torch.device("cpu")) else torch.float32
    assert {(p.dtype, "lora" in name) for name, p in predictor.model.named_parameters()} == {(wanted, False)}
    for chat in [user("Hi")], [{"role": "system", "content": "Other"}, user("Hi")]:
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert prompt == predictor.input.encode(predictor.input.given(chat))
        assert (system in tokenizer.decode(prompt)) == (len(chat) == 1)


class Plain(trainkit.Task):
    def train_step(self, model, batch):
        logits = model(**batch["input"]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["target"].flatten())


class Wrapper(torch.nn.Module):
    def __init__(self, folder, has_own_layer=False):
        super().__init__()
        self.inner = transformers.AutoModelForCausalLM.from_pretrained(folder).train()
        self.own = torch.nn.Linear(1, 1) if has_own_layer else None

    def forward(self, input_ids, attention_mask):
        return self.inner(input_ids=input_ids, attention_mask=attention_mask)


def test_a_transformers_model_in_a_task_of_ones_own_is_exported(root):
    common = ["data=chats", f"data.root={root}/chats.jsonl", f"data.tokenizer={root}/decoder", "trainer.steps=2"]
    common += ["task=custom", f"task._target_={__name__}.Plain", "model=custom", f"model._target_={__name__}.Wrapper"]
    run = train(*common, f"+model.folder={root}/decoder", "data.system=Hm")
    tokenizer, model = exported(run, "--trust")
    assert_same(dict(model.state_dict(prefix="inner.")), dict(load(run, "weights/best.pt")["model"]))
    assert "Hm" in tokenizer.apply_chat_template([user("Hi")], tokenize=False)
    with pytest.raises(UsageError, match=r"would leave out own\.weight"):
        exported(train(*common, f"+model.folder={root}/decoder", "+model.has_own_layer=true"), "--trust")


def test_a_classifier_with_a_nested_text_config_trains(root):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 400, "num_key_value_heads": 1, "head_dim": 16, "layer_types": ["full_attention"]}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    tokenizer = transformers.AutoTokenizer.from_pretrained(root / "decoder")
    folder = making._save("nested", tokenizer, transformers.AutoModelForImageTextToText, config, 0)
    run = train(*recipe(root, "text_classify"), f"model.name={folder}", "trainer.steps=1")
    model = trainkit.load(run)
    assert model(["a pear", "the old red saw"])[0].confidence == pytest.approx(model("a pear").confidence, abs=1e-5)

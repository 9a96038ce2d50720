"""`export --format gguf`, run by the real llama.cpp that `.ci/run` installs."""

import copy
import json
import os
import shutil
from pathlib import Path

import gguf
import pytest
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.support import ROOT, cli, train
from tests.text import making
from tests.text.making import CHAT_TEMPLATE, assistant, labelled, make_decoder, recipe, user
from tests.text.test_data import said
from trainkit import TrainingError, UsageError
from trainkit.workflows.gguf import llama_cpp, vocabulary, weights
from trainkit.workflows.gguf.check import compute_in_fp32

SERVER = shutil.which("llama-server") or shutil.which("llama-server", path=ROOT / ".tools" / "llama.cpp" / "bin")
needs_llama_cpp = pytest.mark.skipif(not SERVER, reason="llama.cpp is not installed; .ci/run installs it")
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
TEXTS = ["I'M here,  it's 12345 myPears!\n\n(a saw)", "naïve café 日本語 🙂", "the old\tred   plum"]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA_3_ROPE = {"factor": 8.0, "original_max_position_embeddings": 32, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
# It moves the system message to the last question, as Mistral's does.
INSTRUCTIONS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] "
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content + '\n\n' }}{% endif %}"
    "{{ m.content }}[/INST]{% elif m.role == 'assistant' %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


@pytest.fixture
def on_path(monkeypatch):
    Path("bin").mkdir()
    Path("bin/llama-server").symlink_to(SERVER)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")


def trained_on_the_texts(backend, special, **options):
    trainer = trainers.BpeTrainer(vocab_size=420, special_tokens=special, show_progress=False, **options)
    backend.train_from_iterator(
        [*(f"{text} It is a {label}." for text, label in labelled(99)), *TEXTS[:1] * 9], trainer
    )
    return backend


def byte_level(digits, starts=False):
    backend = Tokenizer(models.BPE(ignore_merges=starts))
    words = pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    backend.decoder = decoders.ByteLevel()
    special = ["<|start|>", "<|end|>", "<|bos|>", "<|halt|>"]
    trained_on_the_texts(backend, special, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    if starts:
        backend.post_processor = processors.TemplateProcessing(single="<|bos|> $A", special_tokens=[("<|bos|>", 2)])
    template = "{{ bos_token }}" * starts + CHAT_TEMPLATE
    return {"tokenizer_object": backend, "bos_token": "<|bos|>", "eos_token": "<|end|>", "chat_template": template}


def sentence_pieces(is_legacy):
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<s>", "</s>", "<unk>", "[INST]", "[/INST]"]
    learned = json.loads(trained_on_the_texts(learner, special + [f"<0x{n:02X}>" for n in range(256)]).to_str())[
        "model"
    ]
    backend = Tokenizer(
        models.BPE(learned["vocab"], list(map(tuple, learned["merges"])), unk_token="<unk>", byte_fallback=True)
    )
    if is_legacy:
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    backend.add_special_tokens(special)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return {"tokenizer_object": backend, "bos_token": "<s>", "eos_token": "</s>", "chat_template": INSTRUCTIONS}


FAMILIES = {
    "llama 3": (
        "llama",
        lambda: byte_level(r"\p{N}{1,3}", True),
        {"rope_parameters": {"rope_type": "llama3", **LLAMA_3_ROPE}, "eos_token_id": [1, 3]},
    ),
    "llama 2": ("llama", lambda: sentence_pieces(True), {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "mistral": ("mistral", lambda: sentence_pieces(False), {"head_dim": 32, "sliding_window": 4096}),
    "qwen2": ("qwen2", lambda: byte_level(r"\p{N}"), {"rope_parameters": YARN}),
    "qwen3": ("qwen3", lambda: byte_level(r"\p{N}"), {"head_dim": 32, "tie_word_embeddings": True}),
}


def fine_tuned(root, family, *overrides):
    kind, make_tokenizer, changes = FAMILIES[family]
    tokenizer = transformers.PreTrainedTokenizerFast(**make_tokenizer())
    settings = SIZES | {"num_hidden_layers": 2, "max_position_embeddings": 256, "eos_token_id": 1} | changes
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer) + 5, initializer_range=0.15, **settings)
    base = making._save("base", tokenizer, transformers.AutoModelForCausalLM, config, 0)
    longer = ["model.lora=8", "trainer.steps=25", "task.samples=0", "data.val_fraction=0"]
    return train(*recipe(root, "sft"), f"model.name={base}", *longer, *overrides)


@needs_llama_cpp
@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_has_the_tokens_and_answers_of_transformers_and_stops(root, family, on_path, capsys):
    run = fine_tuned(root, family, "data.system=Hm")
    capsys.readouterr()
    assert cli("export", run, "--format", "gguf", "--output", "model.gguf") == 0
    assert "llama.cpp gives the same token ids" in (printed := said(capsys)) and "Warning" not in printed
    assert cli("export", run, "--format", "hf", "--output", "out") == 0
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    model = transformers.AutoModelForCausalLM.from_pretrained("out")
    with llama_cpp.serving(SERVER, Path("model.gguf"), 256, "--jinja") as server:
        for chat in [user(TEXTS[0])], [user(TEXTS[1]), assistant("It is a tool."), user(TEXTS[2])]:
            given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
            prompt = server.ask("/apply-template", messages=chat)["prompt"]
            assert server.ask("/tokenize", content=prompt, add_special=True)["tokens"] == given["input_ids"][0].tolist()
            expected = model.generate(**given, max_new_tokens=20, output_logits=True, return_dict_in_generate=True)
            found = server.ask("/completion", prompt=prompt, temperature=0, n_predict=20, return_tokens=True, n_probs=5)
            assert found["tokens"] == expected.sequences[0, given["input_ids"].shape[1] :].tolist()
            assert found["stop_type"] == "eos" and found["tokens"][-1] == tokenizer.eos_token_id
            likeliest = {one["id"]: one["logprob"] for one in found["completion_probabilities"][0]["top_logprobs"]}
            wanted = expected.logits[0][0].log_softmax(0)[list(likeliest)].tolist()
            assert list(likeliest.values()) == pytest.approx(wanted, abs=0.05)


@needs_llama_cpp
def test_quantised_files_are_smaller_and_checked_too(root, on_path, capsys):
    run, sizes = fine_tuned(root, "qwen3", "model.quantize=nf4"), []
    for kind in "q8_0", "q4_0":
        assert cli("export", run, "--quantize", kind, "--output", f"{kind}.gguf") == 0
        assert "llama.cpp gives" in said(capsys)
        kinds = {one.name: one.tensor_type.name for one in gguf.GGUFReader(f"{kind}.gguf").tensors}
        assert (kinds["blk.0.ffn_up.weight"], kinds["token_embd.weight"]) == (kind.upper(), "Q8_0")
        sizes.append(Path(f"{kind}.gguf").stat().st_size)
    assert sizes[1] < 0.8 * sizes[0]


def test_the_check_computes_a_bf16_model_in_fp32(root):
    narrow = transformers.AutoModelForCausalLM.from_pretrained(root / "decoder", dtype=torch.bfloat16)
    ids = torch.arange(9)[None]
    expected = copy.deepcopy(narrow).float()(ids).logits
    compute_in_fp32(narrow)
    assert torch.equal(narrow(ids).logits, expected)
    assert {one.dtype for one in narrow.parameters()} == {torch.bfloat16}


@needs_llama_cpp
def test_the_check_finds_wrong_weights_wrong_tokens_and_a_missing_stop(root, on_path, monkeypatch):
    run, named, add_ids = (
        fine_tuned(root, "llama 3", "trainer.steps=1"),
        weights._named,
        gguf.GGUFWriter.add_eot_token_id,
    )
    faults = {
        "below the highest": (weights, "_named", lambda one: [(*pair, order.sort()[0]) for *pair, order in named(one)]),
        "has other tokens": (vocabulary.Vocabulary, "_name_of_splitter", lambda _: "qwen2"),
        "does not stop at <.halt.>": (gguf.GGUFWriter, add_ids.__name__, lambda *_: None),
    }
    for message, fault in faults.items():
        with monkeypatch.context() as patch, pytest.raises(TrainingError, match=message):
            patch.setattr(*fault)
            cli("export", run, "--output", "model.gguf")
        assert not Path("model.gguf").exists() and not Path("Modelfile").exists()


def test_without_llama_cpp_it_says_so_and_writes_the_modelfile(root, monkeypatch, capsys):
    run = train(*recipe(root, "sft"), "trainer.steps=1", "task.samples=0")
    monkeypatch.setattr(llama_cpp, "PROGRAM", "absent-llama-server")
    assert cli("export", run, "--output", "model.gguf") == 0
    assert "was not checked" in said(capsys)
    assert gguf.GGUFReader("model.gguf").fields["tokenizer.chat_template"].contents() == CHAT_TEMPLATE
    lines = Path("Modelfile").read_text()
    assert lines.startswith("FROM ./model.gguf\n") and 'PARAMETER stop "<|end|>"\n' in lines
    assert (
        "{{ if $.System }}<|start|>system\n{{ $.System }}<|end|>\n<|start|>user\n{{ else }}<|start|>system\nBe" in lines
    )


@pytest.mark.parametrize(
    ("name", "base", "message"),
    [
        ("sft", "gpt2", "gpt2 models, only llama, mistral, qwen2, qwen3. Export with --format hf"),
        ("sft", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "the rotary embedding"),
        ("text_classify", "encoder", "anything but chat models"),
    ],
)
def test_other_models_are_refused(root, name, base, message):
    folder = root / base if isinstance(base, str) else make_decoder("base", **base)
    with pytest.raises(UsageError, match=message):
        cli("export", train(*recipe(root, name), f"model.name={folder}", "trainer.steps=1"), "--output", "model.gguf")

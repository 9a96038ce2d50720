"""Tiny tokenizers, Hugging Face models and text data."""

import csv
import functools
import json
import random
import shutil
from pathlib import Path

import torch

TOPICS = {
    "fruit": ["apple", "pear", "plum", "cherry"],
    "tool": ["hammer", "saw", "drill", "file"],
    "bird": ["robin", "crow", "finch", "owl"],
}
FILLERS = ["the", "a", "small", "old", "red", "my", "is", "here", "very", "and"]
# Like the stock ones, it has no generation tags, adds a system message and trims.
CHAT_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|start|>system\nBe brief.<|end|>\n{% endif %}"
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def labelled(count=60, seed=0):
    """(text, label), with lengths from 1 to 30 words."""
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        label = list(TOPICS)[number % len(TOPICS)]
        words = [*generator.choices(FILLERS, k=generator.choice([2, 3, 5, 8, 29])), generator.choice(TOPICS[label])]
        generator.shuffle(words)
        rows.append((" ".join(words), label))
    return rows


def chats(count=40, seed=0):
    """Every other one has two turns."""
    turns = [[user(text), assistant(f"It is a {label}.")] for text, label in labelled(2 * count, seed)]
    return [turns[number] + turns[count + number] * (number % 2) for number in range(count)]


def pairs(count=30, seed=0):
    """The chosen answer is right. Every third prompt has an earlier turn."""
    rows = []
    for number, (text, label) in enumerate(labelled(count, seed)):
        earlier = [user("a pear"), assistant("It is a fruit.")] * (number % 3 == 0)
        answers = {"chosen": [assistant(f"It is a {label}.")], "rejected": [assistant("very " * (number % 7) + "old")]}
        rows.append({"prompt": [*earlier, user(text)], **answers})
    return rows


def tagged(count=60, seed=0):
    """(tokens, IOB2 tags). Each has one to three entities of one to three words, and some stand side by side."""
    generator = random.Random(seed)
    sentences = []
    for _ in range(count):
        pairs = []
        for label in generator.choices(list(TOPICS), k=generator.randint(1, 3)):
            pairs += [(word, "O") for word in generator.choices(FILLERS, k=generator.choice([0, 1, 2, 9]))]
            first, *others = TOPICS[label]
            pairs += [(first, f"B-{label}")]
            pairs += [(word, f"I-{label}") for word in generator.choices(others, k=generator.randint(0, 2))]
        sentences.append(tuple(map(list, zip(*pairs, strict=True))))
    return sentences


def write_conll(path, sentences):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    blocks = ["".join(f"{token}\t{tag}\n" for token, tag in zip(*sentence, strict=True)) for sentence in sentences]
    Path(path).write_text("\n".join(blocks), encoding="utf-8")
    return Path(path).absolute()


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def write_csv(path, rows, header=("text", "label"), **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([header, *rows])
    return Path(path).absolute()


def write_jsonl(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path).absolute()


def make_texts(root):
    """What each recipe reads."""
    write_csv(Path(root, "labelled.csv"), labelled())
    write_jsonl(Path(root, "chats.jsonl"), [{"messages": messages} for messages in chats()])
    write_jsonl(Path(root, "pairs.jsonl"), pairs())
    write_conll(Path(root, "tagged.conll"), tagged())
    Path(root, "book.txt").write_text("".join(f"{text}.\n" for text, _ in labelled(100)))
    return Path(root).absolute()


@functools.cache
def _byte_pairs(*special):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=list(special), initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([f"{text} It is a {label}." for text, label in labelled(200)], trainer)
    return tokenizer.to_str()


def _tokenizer(special, wrapping=None, **options):
    from tokenizers import Tokenizer, processors
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer.from_str(_byte_pairs(*special))
    if wrapping:
        numbered = [(token, number) for number, token in enumerate(special)]
        backend.post_processor = processors.TemplateProcessing(single=wrapping, special_tokens=numbered)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **options)


def _save(folder, tokenizer, kind, config, seed):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder).absolute()


def make_encoder(folder, seed=0, **changes):
    """A BERT with no head, as sentence-transformers publishes them."""
    from transformers import AutoModel, BertConfig

    names = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    tokenizer = _tokenizer(tuple(names.values()), "[CLS] $A [SEP]", **names)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(tokenizer), max_position_embeddings=64, **sizes | changes)
    return _save(folder, tokenizer, AutoModel, config, seed)


def make_other(folder, kind):
    """RoBERTa has a head of two layers, and T5 classifies by the end token."""
    from transformers import AutoConfig, AutoModel

    names = {"pad_token": "<pad>", "eos_token": "</s>"}
    tokenizer = _tokenizer(tuple(names.values()), "$A </s>", model_max_length=62, **names)
    sizes = {
        "roberta": {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2},
        "t5": {"d_model": 16, "d_ff": 32, "d_kv": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0},
    }
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), pad_token_id=0, eos_token_id=1, **sizes[kind])
    return _save(folder, tokenizer, AutoModel, config, seed=0)


def make_decoder(folder, kind="llama", template=CHAT_TEMPLATE, seed=0, **changes):
    """It pads with its end token. Without a template it has no pad token either, like a base model."""
    from transformers import AutoConfig, AutoModelForCausalLM

    chat = {"pad_token": "<|end|>", "chat_template": template} if template else {}
    tokenizer = _tokenizer(("<|start|>", "<|end|>"), eos_token="<|end|>", **chat)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 256}
    if kind == "llama":
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 1, "tie_word_embeddings": True}
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), initializer_range=0.2, **ids | sizes | changes)
    return _save(folder, tokenizer, AutoModelForCausalLM, config, seed)


def in_bf16(source, folder):
    """A copy of a decoder, as most are published."""
    from transformers import AutoModelForCausalLM

    shutil.copytree(source, folder)
    AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16).save_pretrained(folder)
    return Path(folder).absolute()


def make_everything(root):
    root = make_texts(root)
    make_encoder(root / "encoder")
    make_encoder(root / "steady_encoder", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    make_decoder(root / "decoder")
    make_decoder(root / "gpt2", "gpt2", template=None)
    return root


RECIPES = {
    "text_classify": "data.root={root}/labelled.csv model.name={root}/encoder",
    "ner": "data.root={root}/tagged.conll model.name={root}/encoder data.max_length=12",
    "char_gpt": "data.root={root}/book.txt data.max_length=16 model.width=16 model.layers=2 task.max_tokens=4",
    "sft": "data.root={root}/chats.jsonl model.name={root}/decoder model.lora=2 task.max_tokens=4 optimizer.lr=0.02",
    "dpo": "data.root={root}/pairs.jsonl model.name={root}/decoder model.lora=2 task.max_tokens=4 task.sft_weight=0.5",
}


def recipe(root, name):
    """The overrides for a few steps of it."""
    short = ["trainer.steps=4", "data.batch_size=7", "trainer.precision=fp32", "schedule.warmup=null"]
    return [f"experiment={name}", *RECIPES[name].format(root=root).split(), *short]

"""The rows on text, against Hugging Face's Trainer and TRL. All contenders get the same batches, in fp32.

Each runs in a process of its own, as `python -m bench.text ROW CONTENDER DEVICE`, so that its peak memory is its own.
"""

import csv
import json
import random
import sys
import time
from functools import partial
from pathlib import Path

from bench.commands import output_of

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WARM_UP_STEPS = 2
STEPS = {"classify": 32, "lora": 6, "dpo": 5}
BATCH = {"classify": 32, "lora": 8, "dpo": 8}
FILE = "texts.jsonl"


def classify(options):
    rows = draw(Path(options.banking, "train.csv"), "classify", ("text", "label"))
    contenders = {"Trainer": "trainer", "trainkit": "trainkit"}
    return "texts a second", timed("classify", contenders, len(rows), options)


def lora(options):
    from transformers import AutoTokenizer

    rows = draw(Path(options.e2e, "trainset.csv"), "lora", ("prompt", "answer"))
    answers = AutoTokenizer.from_pretrained(CHAT_MODEL)([row["answer"] for row in rows])["input_ids"]
    contenders = {"TRL": "trl", "TRL, no activation checkpointing": "trl_plain", "trainkit": "trainkit"}
    return "answer tokens a second", timed("lora", contenders, sum(len(ids) + 1 for ids in answers), options)


def dpo(options):
    """trainkit's reference pass comes before its first step, so here all the work is timed, from the first pass."""
    lines = Path(options.arguments, "train.jsonl").read_text(encoding="utf-8").splitlines()
    Path(FILE).write_text("\n".join(random.Random(0).sample(lines, STEPS["dpo"] * BATCH["dpo"])), encoding="utf-8")
    contenders = {"TRL": "trl_dpo", "trainkit": "trainkit"}
    return "pairs a second", timed("dpo", contenders, STEPS["dpo"] * BATCH["dpo"], options)


def draw(path, row, titles):
    """Writes the samples of all steps, and returns those that are timed."""
    with path.open(newline="", encoding="utf-8") as file:
        _, *cells = csv.reader(file)
    rows = [dict(zip(titles, one, strict=True)) for one in random.Random(0).sample(cells, STEPS[row] * BATCH[row])]
    Path(FILE).write_text("\n".join(map(json.dumps, rows)))
    return rows[WARM_UP_STEPS * BATCH[row] :]


def timed(row, contenders, work, options):
    def run(name, contender):
        output = output_of(sys.executable, "-m", __name__, row, contender, options.device)
        seconds, peak = json.loads(output.splitlines()[-1])
        print(f"  {name}: {work / seconds:.1f} a second, with a peak of {peak / 1e6:,.0f} MB", flush=True)
        return work / seconds

    return {name: partial(run, name, contender) for name, contender in contenders.items()}


def with_trainkit(row, device):
    from trainkit.workflows.launch import prepare_process

    prepare_process()  # as the command does
    import trainkit

    recipe = {
        "classify": ["experiment=text_classify"],
        "lora": ["experiment=sft", "task.samples=0"],
        "dpo": ["experiment=dpo"],
    }[row]
    same_work = ["data.val_fraction=0", "data.shuffle=false", "trainer.epochs=1", "trainer.precision=fp32"]
    return partial(trainkit.train, [*recipe, *same_work, f"data.root={FILE}", f"trainer.device={device}"])


def peer_settings(row, device):
    return {
        "output_dir": "peer",
        "per_device_train_batch_size": BATCH[row],
        "num_train_epochs": 1,
        "train_sampling_strategy": "sequential",
        "save_strategy": "no",
        "bf16": False,
        "use_cpu": device == "cpu",
    }


def with_trainer(row, device):
    import transformers
    from datasets import Dataset

    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    data = Dataset.from_json(FILE, cache_dir="datasets").class_encode_column("label")
    classes = data.features["label"].num_classes
    return transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=classes),
        transformers.TrainingArguments(**peer_settings(row, device)),
        train_dataset=data.map(lambda rows: tokenizer(rows["text"], truncation=True), batched=True),
        processing_class=tokenizer,  # which pads each batch to its longest text
    ).train


def with_trl(row, device, **changes):
    import peft
    import trl
    from datasets import Dataset

    def as_chat(one):
        prompt, answer = {"role": "user", "content": one["prompt"]}, {"role": "assistant", "content": one["answer"]}
        return {"prompt": [prompt], "completion": [answer]}

    return trl.SFTTrainer(
        CHAT_MODEL,
        trl.SFTConfig(**peer_settings(row, device), model_init_kwargs={"dtype": "float32"}, **changes),
        train_dataset=Dataset.from_json(FILE, cache_dir="datasets").map(as_chat, remove_columns="answer"),
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    ).train


def with_trl_dpo(row, device):
    import peft
    import trl
    from datasets import Dataset

    def as_chats(one):
        return {name: [{"role": "user" if name == "prompt" else "assistant", "content": one[name]}] for name in one}

    return trl.DPOTrainer(
        CHAT_MODEL,
        args=trl.DPOConfig(**peer_settings(row, device), model_init_kwargs={"dtype": "float32"}),
        train_dataset=Dataset.from_json(FILE, cache_dir="datasets").map(as_chats),
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    ).train


CONTENDERS = {
    "trainkit": with_trainkit,
    "trainer": with_trainer,
    "trl": with_trl,
    "trl_dpo": with_trl_dpo,
    "trl_plain": partial(with_trl, activation_checkpointing=False),
}

if __name__ == "__main__":
    row, contender, device = sys.argv[1:]
    train = CONTENDERS[contender](row, device)

    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    from trainkit.engine.devices import peak_memory

    moments = []

    def note_the_time(*_):
        if device == "cuda":
            torch.cuda.synchronize()
        moments.append(time.perf_counter())

    def note_the_first_batch(module, inputs):
        if isinstance(module, torch.nn.Embedding) and inputs[0].numel() > 100:  # trainkit probes with a few tokens
            note_the_time()
            watching.remove()

    if row == "dpo":
        watching = torch.nn.modules.module.register_module_forward_pre_hook(note_the_first_batch)
    register_optimizer_step_post_hook(note_the_time)
    train()
    timed_steps = STEPS[row] - WARM_UP_STEPS * (row != "dpo")
    print(json.dumps([moments[-1] - moments[-1 - timed_steps], peak_memory(torch.device(device))]))

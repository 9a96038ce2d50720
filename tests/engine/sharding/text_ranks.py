"""The text experiments under FSDP, for test_text. Each rank notes what it had to load."""

import json
from contextlib import suppress
from pathlib import Path

from tests import toys
from tests.support import train
from trainkit import Interrupted
from trainkit.assembly import blueprint
from trainkit.foundations import group
from trainkit.models.hf import loading

SFT = "experiment=sft data.root={root}/chats.jsonl model.name={root}/decoder task.max_tokens=4 optimizer.eps=1e-3"
CLASSIFY = "experiment=text_classify data.root={root}/labelled.csv model.name={root}/encoder optimizer.eps=1e-3"
NER = "experiment=ner data.root={root}/tagged.conll model.name={root}/encoder optimizer.eps=1e-3"
CASES = {
    "lora": f"{SFT} trainer.activation_checkpointing=true +hooks=[ema] +hooks.mishap._target_=tests.toys.Mishap",
    "tied": f"{SFT} model.lora=null trainer.micro_batch_tokens=90 task.metrics=[answer_length]",
    "dpo": "experiment=dpo data.root={root}/pairs.jsonl model.name={root}/decoder task.max_tokens=4 optimizer.eps=1e-3",
    "frozen_in_bf16": f"{SFT} model.frozen_precision=bf16 task.samples=0",
    "classifier": f"{CLASSIFY} model.lora=2",
    "ner": f"{NER} data.max_length=12",
    "gpt": "experiment=char_gpt data.root={root}/book.txt data.max_length=16 model.width=16 model.layers=2 "
    "model.classic=true ++optimizer.precision=fp32 task.max_tokens=4",
}
COMMON = "trainer.steps=4 data.batch_size=5 trainer.micro_batch_size=2 trainer.precision=fp32"


def run(root, case, *overrides):
    quiet = ["~hooks.console", "~hooks.tensorboard", "schedule.warmup=null"]
    return train(*CASES[case].format(root=root).split(), *COMMON.split(), *quiet, *overrides)


def noting(owner, name, note):
    function = getattr(owner, name)

    def noted(*arguments, **options):
        result = function(*arguments, **options)
        note(result)
        return result

    setattr(owner, name, noted)


if __name__ == "__main__":
    rank = group.join().rank
    seen = {"loads": [], "held": []}
    noting(loading, "with_weights", lambda loaded: seen["loads"].append(loaded.repository.name))
    noting(blueprint, "built_on_meta", lambda net: seen["held"].append(sum(not p.is_meta for p in net.parameters())))
    if rank == 0:
        toys.arm()
    with suppress(Interrupted):
        run(Path.cwd(), "lora", "trainer.parallel=fsdp", "run.dir=lora")
    for case in CASES:
        run(Path.cwd(), case, "trainer.parallel=fsdp", f"run.dir={case}")
    Path(f"{rank}.json").write_text(json.dumps(seen))

"""Each recipe on two ranks, for test_training: one step of SGD, and a run that is stopped and resumed."""

import sys
from contextlib import suppress

from tests import toys
from tests.support import train
from tests.text.making import RECIPES, recipe
from trainkit import Interrupted
from trainkit.foundations import group

NOISE = {
    "text_classify": [],
    "ner": [],
    "char_gpt": ["model.dropout=0.1"],
    "sft": ["model.lora_dropout=0.1", "model.quantize=nf4", "trainer.micro_batch_tokens=90"],
    "dpo": ["model.lora_dropout=0.1", "optimizer.lr=0.02"],
}
MISHAP = "+hooks.mishap._target_=tests.toys.Mishap"


def steady(root, name):
    """Without dropout or momentum, so that the weights show the gradients."""
    plain = ["optimizer=sgd", "optimizer.lr=0.1", "optimizer.momentum=0", "optimizer.nesterov=false"]
    model = [f"model.name={root}/steady_encoder", "~optimizer.groups"] if name in ("text_classify", "ner") else []
    return [*recipe(root, name), *plain, *model, "trainer.clip_norm=null"]


def noisy(root, name):
    return [*recipe(root, name), *NOISE[name], "trainer.micro_batch_size=2", "+hooks=[ema]", MISHAP]


if __name__ == "__main__":
    root = sys.argv[1]
    rank = group.join().rank
    for name in RECIPES:
        train(
            *steady(root, name),
            "trainer.micro_batch_size=3",
            *["trainer.micro_batch_tokens=90"] * (name == "sft"),
            f"run.dir=steady/{name}",
        )
        train(*noisy(root, name), f"run.dir=unbroken/{name}")
        if rank == 0:
            toys.arm()
        with suppress(Interrupted):
            train(*noisy(root, name), f"run.dir=broken/{name}")
        train(*noisy(root, name), f"run.dir=broken/{name}")

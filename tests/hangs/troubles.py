"""Ways for a run to hang, or to be slow, written as a user would write them."""

import os
import re
import signal
import time

import torch
import torch.distributed as dist

import trainkit
from tests import toys
from trainkit.tasks import Classification

RANK = int(os.environ.get("RANK", 0))


def stop_answering():
    time.sleep(1.5)  # a rank can be ended only once a rank status has told the others its process
    os.kill(os.getpid(), signal.SIGSTOP)


def wait_for_a_file():
    while not os.path.exists("never"):  # noqa: PTH110
        time.sleep(0.01)


def hold_the_lock():
    re.match("(a+)+b", "a" * 100)


class Trouble(trainkit.Hook):
    def __init__(self, kind, rank=1, step=5):
        self.kind, self.rank, self.step = kind, rank, step

    def after_step(self, trainer):
        if (trainer.rank, trainer.step) == (self.rank, self.step):
            globals()[self.kind]()


class Collective(Classification):
    """Right for as long as every rank has a batch."""

    def eval_step(self, model, batch):
        dist.all_reduce(torch.ones(1))
        return super().eval_step(model, batch)


class Samples(toys.Noisy):
    def __init__(self, count=48, seconds=0.0, slow_rank=None, stuck_at=None, building=0.0):
        super().__init__(count)
        self.seconds = seconds if slow_rank in (None, RANK) else 0
        self.stuck_at = stuck_at
        time.sleep(building if RANK == 0 else 0)

    def __getitem__(self, index):
        time.sleep(self.seconds)
        if index == self.stuck_at:
            wait_for_a_file()
        return super().__getitem__(index)


class SlowBackward(torch.nn.Sequential):
    def __init__(self, seconds=0.0):
        super().__init__(*toys.net())
        self.seconds = seconds * RANK

    def forward(self, inputs):
        outputs = super().forward(inputs)
        if outputs.requires_grad:
            outputs.register_hook(lambda _: time.sleep(self.seconds))
        return outputs

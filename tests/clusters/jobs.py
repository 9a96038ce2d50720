"""What the cluster tests train, and hooks that let a test act at a known step."""

import os
import re
import signal
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

import trainkit
from trainkit.foundations import process

# Dropout, shuffling and augmentation are on. Only a stop saves, so a resumed step shows that the stop did.
RUN = [
    "model=mlp",
    "model.dropout=0.3",
    "data.shuffle=true",
    "data.crop_padding=1",
    "trainer.steps=30",
    "trainer.threads=1",
    "checkpoint.every=1h",
    "~hooks.tensorboard",
]


def documented(page, language, containing):
    """The one code block of a page that holds the text."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    (block,) = [block for block in re.findall(rf"(?s)```{language}\n(.*?)```", text) if containing in block]
    return block


def write_sbatch_script():
    Path("train.sbatch").write_text(documented("how-to/multi-gpu.md", "bash", "#SBATCH"))
    return "train.sbatch"


def hold_at(*steps):
    return ["+hooks.hold._target_=tests.clusters.jobs.Hold", f"+hooks.hold.steps=[{','.join(map(str, steps))}]"]


def held(step, folder="."):
    """The runs that have reached this step."""
    return sorted(path.parent for path in Path(folder).rglob(f"held-{step}"))


def resumed_steps(run):
    return [int(step) for step in re.findall(r"Resuming from step (\d+)", Path(run, "train.log").read_text())]


class Hold(trainkit.Hook):
    """The first time that a run takes one of these steps, rank 0 waits there for a stop signal."""

    def __init__(self, steps):
        self.steps = steps

    def after_step(self, trainer):
        mark = trainer.run_dir / f"held-{trainer.step}"
        if trainer.rank != 0 or trainer.step not in self.steps or mark.exists():
            return
        received = []
        with process.handling_signals(received.append):
            mark.write_text(os.environ.get("SLURM_JOB_ID", ""))
            while not received:
                time.sleep(0.02)
        for number in received:
            signal.raise_signal(number)


class Freeze(trainkit.Hook):
    """In step 3, rank 1 is stopped. With `crash`, rank 0 then fails."""

    def __init__(self, crash=False):
        self.crash = crash

    def after_step(self, trainer):
        if trainer.step != 3:
            return
        if trainer.rank == 1:
            Path("frozen").touch()
            os.kill(os.getpid(), signal.SIGSTOP)
        elif self.crash:
            while not Path("frozen").exists():
                time.sleep(0.02)
            raise RuntimeError("the mishap")


class WarnFromCpp(trainkit.Hook):
    """Draws a warning through the log that NCCL's go to, by waiting in vain on a store of its own."""

    def after_train(self, trainer):
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        with suppress(dist.DistError):
            store.wait(["nothing"], timedelta(milliseconds=10))

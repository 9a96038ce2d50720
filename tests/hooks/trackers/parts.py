"""Hooks for the runs under test."""

import math
import sys
import time
from pathlib import Path

import torch

import trainkit


class Pause(trainkit.Hook):
    """Holds rank 0 before a step for as long as the file `pause-STEP` exists, and says so by filling it."""

    def before_step(self, trainer):
        sign = Path(f"pause-{trainer.step}")
        if trainer.rank == 0 and sign.exists():
            sign.write_text("paused")
            while sign.exists():
                time.sleep(0.02)

    def close(self, trainer):
        assert not {"mlflow", "wandb"} & sys.modules.keys()


class OddValues(trainkit.Hook):
    def after_eval(self, trainer):
        trainer.log({"iou/cat (big)": 1, "iou/cat [big]": 2, "iou": 3, "../up": 4, "undefined": math.nan})
        trainer.log_image("grey?", torch.linspace(0, 1, 16).reshape(1, 4, 4))

"""The part of chaos.py that runs inside the run."""

import os
import time
from pathlib import Path

import trainkit


class Phase(trainkit.Hook):
    """Tells the killer what the run is doing, and does not outrun it."""

    def before_step(self, trainer):
        self._announce(trainer, "step")
        if 0 <= int(os.environ["CHAOS_SLOW_FROM"]) <= trainer.step:
            time.sleep(0.5)

    def before_eval(self, trainer):
        self._announce(trainer, "evaluation")

    def _announce(self, trainer, phase):
        if trainer.rank == 0:
            Path("phase.new").write_text(f"{phase} {trainer.step}")
            Path("phase.new").replace("phase")

"""SIGKILLs real trainkit processes at random moments, and compares the end with an unbroken run.

.venv/bin/python scripts/chaos.py --kills 84,11,6
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import torch

import trainkit

PHASES = ("start-up", "step", "evaluation", "saving")
PATIENCE_SECONDS = 300
RECIPE = """
    data.crop_padding=1 data.erase=0.3 data.workers=1 data.batch_size=100 task.mixup=0.2 optimizer=adamw
    model.channels=[8,16] model.pool_after=[1] model.dropout=0.2 +hooks=[ema,precise_bn,early_stop]
    hooks.precise_bn.samples=300 hooks.early_stop.patience=1000 eval.every=10steps log.every=3steps
    checkpoint.every=7steps trainer.threads=1 +hooks.phase._target_=chaos.Phase
""".split()  # noqa: SIM905


class Phase(trainkit.Hook):
    """Tells the killer what the run is doing."""

    def before_step(self, trainer):
        self._announce(trainer, "step")

    def before_eval(self, trainer):
        self._announce(trainer, "evaluation")

    def _announce(self, trainer, phase):
        if trainer.rank == 0:
            Path("phase.new").write_text(f"{phase} {trainer.step}")
            Path("phase.new").replace("phase")


class Run:
    def __init__(self, folder: Path, name: str, ranks: int, steps: int):
        self.folder, self.path, self.ranks, self.steps = folder, folder / name, ranks, steps

    def start(self) -> psutil.Popen:
        (self.folder / "phase").unlink(missing_ok=True)
        launcher = []
        if self.ranks > 1:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
            launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={self.ranks}", *address]
        overrides = [*RECIPE, f"trainer.steps={self.steps}", f"run.dir={self.path}"]
        own = {"PYTHONPATH": str(Path(__file__).parent.absolute()), "OMP_NUM_THREADS": "1"}
        own["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        with (self.folder / "output").open("w") as output:
            command = [sys.executable, *launcher, "-m", "trainkit", "train", *overrides]
            return psutil.Popen(command, cwd=self.folder, env=os.environ | own, stdout=output, stderr=subprocess.STDOUT)

    def finish(self, process: psutil.Popen) -> None:
        if process.wait(PATIENCE_SECONDS) != 0:
            sys.exit(f"The run failed:\n{(self.folder / 'output').read_text()}")

    def state(self) -> tuple[str, int]:
        if not (self.folder / "phase").exists():
            return "start-up", 0
        phase, step = (self.folder / "phase").read_text().split()
        is_saving = any(self.path.glob("checkpoints/*.partial")) or any(self.path.glob("weights/*.partial"))
        return "saving" if is_saving else phase, int(step)

    def results(self) -> tuple[list, dict]:
        rows = [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]
        rows = [{key: value for key, value in row.items() if not key.startswith(("time/", "memory/"))} for row in rows]
        last = torch.load(self.path / "checkpoints/last.pt")
        tensors = {file.name: torch.load(file)["model"] for file in self.path.glob("weights/*.pt")}
        return [rows, last["hooks"]["early_stop"]], tensors | {
            "optimizer": last["optimizer"]["state"],
            "ema": last["hooks"]["ema"],
        }


def kill_once(run: Run, phase: str, not_before: int, start_up_seconds: float, dice: random.Random) -> str | None:
    """Returns the phase that the kill met, or None if the run ended first."""
    process, started = run.start(), time.monotonic()
    moment = dice.uniform(0.3, 1) * start_up_seconds
    while process.poll() is None and time.monotonic() - started < PATIENCE_SECONDS:
        now, step = run.state()
        if time.monotonic() - started > moment if phase == "start-up" else now == phase and step >= not_before:
            time.sleep(dice.uniform(0, 0.001 if phase == "saving" else 0.02))
            family, met = [process, *process.children(recursive=True)], run.state()[0]
            # One rank alone, whose loss the others must notice; or everything, as in a power cut.
            ranks = process.children() if run.ranks > 1 and met != "start-up" else [process]
            for victim in [dice.choice(ranks)] if ranks and met != "start-up" and dice.random() < 0.5 else family:
                try:  # noqa: SIM105
                    victim.kill()
                except psutil.NoSuchProcess:
                    pass
            process.wait(PATIENCE_SECONDS)
            return met
        time.sleep(0.001)
    run.finish(process)
    return None


def trial(ranks: int, kills: int, dice: random.Random) -> Counter:
    with tempfile.TemporaryDirectory() as folder:
        steps = 12 * kills + 40
        unbroken, broken = (Run(Path(folder), name, ranks, steps) for name in ("unbroken", "broken"))
        process, started = unbroken.start(), time.monotonic()
        while unbroken.state()[0] == "start-up" and process.poll() is None:
            time.sleep(0.05)
        start_up_seconds = time.monotonic() - started
        unbroken.finish(process)

        phases = [PHASES[-1 - number % len(PHASES)] for number in range(kills)]
        dice.shuffle(phases)
        targets = sorted(dice.randrange(steps - 30) for _ in phases)
        met = Counter(kill_once(broken, *aim, start_up_seconds, dice) for aim in zip(phases, targets, strict=True))
        broken.finish(broken.start())

        (logged, tensors), (expected_logged, expected_tensors) = broken.results(), unbroken.results()
        torch.testing.assert_close(tensors, expected_tensors, rtol=0, atol=0)
        if logged != expected_logged:
            sys.exit("The logged metrics differ.")
    met.pop(None, None)
    print(f"{ranks} rank(s), {steps} steps, {met.total()} kills {dict(met)}: identical", flush=True)
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", default="84,11,6", help="on 1, 2, 3... ranks")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    dice, counts = random.Random(arguments.seed), map(int, arguments.kills.split(","))
    total = sum(trial(ranks, kills, dice).total() for ranks, kills in enumerate(counts, start=1) if kills)
    print(f"{total} kills; weights, EMA, optimizer state and logged metrics equal the unbroken runs'.")

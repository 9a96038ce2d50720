"""SIGKILLs real trainkit processes at random moments, and compares the end with an unbroken run.

.venv/bin/python scripts/chaos.py --kills 84,11,6
.venv/bin/python scripts/chaos.py --kills 0,84,16 --scaled
"""

import argparse
import json
import os
import random
import re
import shutil
import socket
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import torch

from trainkit.runs.checkpoints import ReadOnce

SCRIPTS = Path(__file__).parent.absolute()
sys.path.append(str(SCRIPTS.parent))

from tests import fork_server, s3  # noqa: E402
from tests.data.shards.making import make_tars  # noqa: E402

PATIENCE_SECONDS = 300
STEPS_TO_AIM = 20
"""This far past the step that a kill aims at, the run slows down, and is killed in whatever phase."""
RECIPE = """
    data.erase=0.3 data.workers=1 task.mixup=0.2 optimizer=adamw
    model.channels=[8,16] model.pool_after=[1] model.dropout=0.2 +hooks=[ema,precise_bn,early_stop]
    hooks.early_stop.patience=1000 eval.every=10steps log.every=3steps
    checkpoint.every=7steps trainer.threads=1 +hooks.phase._target_=chaos_phase.Phase
""".split()  # noqa: SIM905
ON_DIGITS = ["data.crop_padding=1", "data.batch_size=100", "hooks.precise_bn.samples=300"]
SCALED = """
    trainer.parallel=fsdp data=shards data.image_size=8 data.window=2 data.color_jitter=0.2 data.batch_size=24
    hooks.precise_bn.samples=48
""".split()  # noqa: SIM905


class Run:
    phases = ("start-up", "step", "evaluation", "saving")

    def __init__(self, machine: Path, ranks: int, overrides: list[str]):
        self.machine = machine
        self.path = machine / "run"
        self.ranks = ranks
        self.overrides = overrides
        self.environment: dict[str, str] = {}
        self.mishaps: Counter = Counter()
        """What has happened to it, apart from kills."""
        self._started = 0.0

    def start(self, slow_from: int = -1) -> psutil.Popen:
        self.machine.mkdir(exist_ok=True)
        (self.machine / "phase").unlink(missing_ok=True)
        launcher = []
        if self.ranks > 1:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
            launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={self.ranks}", *address]
        own = {
            "PYTHONPATH": os.pathsep.join([str(SCRIPTS), str(SCRIPTS.parent)]),
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            "TRAINKIT_CACHE": str(self.machine / "cache"),
            "CHAOS_SLOW_FROM": str(slow_from),
        }
        command = [sys.executable, *launcher, "-m", "trainkit", "train", *self.overrides, f"run.dir={self.path}"]
        environment = os.environ | own | self.environment
        self._started = time.time()
        with (self.machine / "output").open("w") as output, fork_server.in_use():
            return psutil.Popen(
                command, cwd=self.machine, env=environment, stdout=output, stderr=output, start_new_session=True
            )

    def output(self) -> str:
        return (self.machine / "output").read_text()

    def finish(self, process: psutil.Popen) -> None:
        if process.wait(PATIENCE_SECONDS) != 0:
            sys.exit(f"The run failed:\n{self.output()}")

    def state(self) -> tuple[str, int]:
        if not (self.machine / "phase").exists():
            return "start-up", 0
        phase, step = (self.machine / "phase").read_text().split()
        return "saving" if self._is_saving() else phase, int(step)

    def is_in(self, phase: str) -> bool:
        return self.state()[0] == phase

    def after_a_kill(self, dice: random.Random) -> None:
        pass

    def results(self) -> tuple[list, dict]:
        rows = [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]
        rows = [{key: value for key, value in row.items() if not key.startswith(("time/", "memory/"))} for row in rows]
        last = ReadOnce().with_tensors(self.path / "checkpoints/last.pt", like=None)
        tensors = {file.name: torch.load(file)["model"] for file in self.path.glob("weights/*.pt")}
        tensors |= {"optimizer": last["optimizer"]["state"], "ema": last["hooks"]["ema"]}
        return [rows, last["hooks"]["early_stop"]], tensors

    def _is_saving(self) -> bool:
        """A file is half written, or this start has written shards whose record is yet to come."""
        with suppress(FileNotFoundError):
            if any(self.path.glob("checkpoints/*.partial")) or any(self.path.glob("weights/*.partial")):
                return True
            newest = max(self.path.glob("checkpoints/*.shards"), default=None)
            return bool(newest and not newest.with_suffix(".pt").exists() and newest.stat().st_mtime > self._started)
        return False


class MirroredRun(Run):
    """A kill may cost it its whole machine, and the store may be killed with it."""

    phases = (*Run.phases, "upload")

    def __init__(self, machine: Path, ranks: int, overrides: list[str], server: s3.S3Server):
        self.url = server.url()
        super().__init__(machine, ranks, [*overrides, f"run.mirror={self.url}"])
        self.server = server
        self._step_in_mirror = 0

    def is_in(self, phase: str) -> bool:
        return (self.path / ".outbox").exists() if phase == "upload" else super().is_in(phase)

    def after_a_kill(self, dice: random.Random) -> None:
        self._require_no_lost_work()
        if dice.random() < 0.05:
            self.server.stop()
            self.server.start()
            self.mishaps["server killed"] += 1
        if dice.random() < 0.4:
            shutil.rmtree(self.machine)
            self.mishaps["machine lost"] += 1
        steps = [re.search(r"step-(\d+)\.pt$", name) for name in self.server.fs.find(self.url)]
        self._step_in_mirror = max((int(step[1]) for step in steps if step), default=0)

    def results(self) -> tuple[list, dict]:
        """The mirror's."""
        self._require_no_lost_work()
        shutil.rmtree(self.path)
        self.server.fs.get(self.url, str(self.path), recursive=True)
        return super().results()

    def _require_no_lost_work(self) -> None:
        """A run that started over would end the same too, and so hide a mirror that it could not use."""
        resumed = re.search(r"Resuming from step (\d+)", self.output())
        if self.state()[0] != "start-up" and int(resumed[1] if resumed else 0) < self._step_in_mirror:
            sys.exit(f"The mirror had step {self._step_in_mirror}, but the run went further back:\n{self.output()}")


def kill_once(run: Run, phase: str, not_before: int, start_up_seconds: float, dice: random.Random) -> list[str]:
    """Returns the phases that the kill met. An upload goes on beside another."""
    slow_from = not_before + STEPS_TO_AIM
    process, started = run.start(slow_from), time.monotonic()
    moment = dice.uniform(0.3, 1) * start_up_seconds

    def has_come() -> bool:
        step = run.state()[1]
        if phase == "start-up":
            return time.monotonic() - started > moment
        return step >= slow_from or (step >= not_before and run.is_in(phase))

    try:
        while not has_come():
            if process.poll() is not None or time.monotonic() - started > PATIENCE_SECONDS:
                sys.exit(f"The run ended or hung by itself:\n{run.output()}")
            time.sleep(0.001)
        time.sleep(dice.uniform(0, {"saving": 0.001, "upload": 0.3}.get(phase, 0.02)))
        ranks = ranks_of(process) if run.ranks > 1 and not run.is_in("start-up") else [process]
        # One rank alone, whose loss the others must notice; or everything, as in a power cut.
        victims = [dice.choice(ranks)] if not run.is_in("start-up") and dice.random() < 0.5 else None
        family = family_of(process)
        met = [one for one in run.phases if run.is_in(one)]
        kill(victims or [*ranks, *family])
        process.wait(PATIENCE_SECONDS)
        wait_for(family)
    finally:
        kill(family_of(process))
    run.after_a_kill(dice)
    return met


def ranks_of(launcher: psutil.Popen) -> list[psutil.Process]:
    return [child for child in launcher.children() if "RANK" in child.environ()]


def family_of(process: psutil.Popen) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def kill(victims: list[psutil.Process]) -> None:
    for victim in victims:
        with suppress(psutil.NoSuchProcess):
            victim.kill()


def wait_for(family: list[psutil.Process]) -> None:
    """Until none can write any more. An orphan may never be reaped."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    for member in family:
        with suppress(psutil.NoSuchProcess):
            while member.is_running() and member.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    sys.exit(f"Process {member.pid} was left behind.")
                time.sleep(0.01)


def runs_to_compare(stack: ExitStack, ranks: int, steps: int, is_scaled: bool) -> tuple[Run, Run]:
    """The unbroken one has no mirror, and reads its shards from the disk."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    recipe = [*RECIPE, *(SCALED if is_scaled else ON_DIGITS), f"trainer.steps={steps}"]
    if not is_scaled:
        return Run(folder / "unbroken", ranks, recipe), Run(folder / "broken", ranks, recipe)
    server = s3.S3Server(folder / "store")
    stack.callback(server.stop)
    make_tars(folder / "set/train", sizes=(40, 23, 51, 9, 37, 30))
    make_tars(folder / "set/val", sizes=(31, 16), first=1000)
    root = server.url()
    server.start().fs.put(str(folder / "set"), root, recursive=True)
    broken = MirroredRun(folder / "broken", ranks, [*recipe, f"data.root={root}"], server)
    broken.environment = server.env
    return Run(folder / "unbroken", ranks, [*recipe, f"data.root={folder / 'set'}"]), broken


def trial(ranks: int, kills: int, is_scaled: bool, dice: random.Random) -> None:
    steps = (6 if is_scaled else 12) * kills + 40
    with ExitStack() as stack:
        unbroken, broken = runs_to_compare(stack, ranks, steps, is_scaled)
        process, started = unbroken.start(), time.monotonic()
        while unbroken.is_in("start-up") and process.poll() is None:
            time.sleep(0.05)
        start_up_seconds = time.monotonic() - started
        unbroken.finish(process)

        phases = [broken.phases[-1 - number % len(broken.phases)] for number in range(kills)]
        dice.shuffle(phases)
        targets = sorted(dice.randrange(steps - 30) for _ in phases)
        met: Counter = Counter()
        for phase, target in zip(phases, targets, strict=True):
            met.update(kill_once(broken, phase, target, start_up_seconds, dice))
        broken.finish(broken.start())

        (logged, tensors), (expected_logged, expected_tensors) = broken.results(), unbroken.results()
        torch.testing.assert_close(tensors, expected_tensors, rtol=0, atol=0)
        if logged != expected_logged:
            sys.exit("The logged metrics differ.")
    print(f"{ranks} rank(s), {steps} steps, {kills} kills {dict(met | broken.mishaps)}: identical", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", default="84,11,6", help="on 1, 2, 3... ranks")
    parser.add_argument("--scaled", action="store_true", help="with FSDP, and shards and a mirror on an S3 server")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.scaled and s3.WEED is None:
        parser.error("--scaled needs SeaweedFS's `weed`, which .ci/run installs")
    os.environ["OMP_NUM_THREADS"] = "1"
    s3.forget_other_stores()
    dice = random.Random(arguments.seed)
    counts = [int(count) for count in arguments.kills.split(",")]
    for ranks, kills in enumerate(counts, start=1):
        if kills:
            trial(ranks, kills, arguments.scaled, dice)
    print(f"{sum(counts)} kills; weights, EMA, optimizer state and logged metrics equal the unbroken runs'.")

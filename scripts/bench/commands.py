"""Rows that need processes of their own."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

TRAINKIT = [sys.executable, "-m", "trainkit", "train"]
FIRST_STEP = """
import torch
from bench import peers
model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)).to({device!r})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
optimizer.register_step_post_hook(lambda *_: print("step 1 ", flush=True))
batches = torch.utils.data.DataLoader([(torch.randn(64), 0)] * 64, 64)
peers.{peer}(model, optimizer, batches, {device!r})
"""


def start(*command):
    own = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")])),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=os.environ | own)


def output_of(*command):
    process = start(*command)
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"Failed: {' '.join(command)}")
    return output


def seconds_of(*commands):
    began = time.perf_counter()
    for command in commands:
        output_of(*command)
    return time.perf_counter() - began


def start_up(options):
    def run(*command):
        began = time.perf_counter()
        with start(*command) as process:
            seconds = next(time.perf_counter() - began for line in process.stdout if "step 1 " in line)
            process.communicate()
        return seconds

    def script(peer):
        return partial(run, sys.executable, "-c", FIRST_STEP.format(peer=peer, device=options.device))

    contenders = {"bare torch script": script("bare")}
    contenders["trainkit"] = partial(run, *TRAINKIT, "model=mlp", "trainer.steps=2", f"trainer.device={options.device}")
    return "seconds to the first step", contenders | {
        peer: script(peer) for peer in ["lightning"] if peer in options.peers
    }


def two_processes(options):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    output = output_of(*launcher, "-m", "bench.ranks", options.fashion, options.device, str(options.rounds))
    return "images a second", {name: iter(rates).__next__ for name, rates in json.loads(output).items()}


def ten_times(options):
    script = """
import sys, torch
from bench.clock import Timed, quietly
from trainkit import Data, Trainer
samples, steps, every = map(int, sys.argv[1:4])
model = Timed(torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)), steps)
data = Data(torch.utils.data.TensorDataset(torch.randn(samples, 64), torch.randint(10, (samples,))), batch_size=32)
with quietly(threads=1):
    metrics = Trainer(model, data, steps=steps, log_every=f"{every}steps", device=sys.argv[4]).fit()
print(model.seconds_a_step() * 1e6, metrics["memory/peak_mb"])
"""

    def run(*sizes):
        pace, memory = map(float, output_of(sys.executable, "-c", script, *map(str, sizes), options.device).split())
        print(
            f"  {sizes[0]:,} samples ({sizes[0] * 264 / 1e6:.0f} MB), {sizes[1]:,} steps: {memory:.0f} MB at the peak"
        )
        return pace

    return "µs a step", {
        "100,000 samples, 2,000 steps": partial(run, 100_000, 2000, 50),
        "ten times the samples": partial(run, 1_000_000, 2000, 50),
        "ten times the steps and log points": partial(run, 100_000, 20_000, 50),
    }


def sweep(options):
    one = [*TRAINKIT, "trainer.epochs=1", f"trainer.device={options.device}"]
    return "seconds for 12 one-epoch digits trials", {
        "sweep": partial(seconds_of, [*one, "-m", "seed=range(12)"]),
        "12 commands": partial(seconds_of, *([*one, f"seed={seed}"] for seed in range(12))),
    }

"""Under torchrun: a hand-written DDP loop and trainkit, in turn, on the same global batch."""

import json
import sys
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel

from bench import peers, training
from bench.clock import quietly
from trainkit import Data
from trainkit.data import archives, benchmarks
from trainkit.engine import devices
from trainkit.foundations import group

root, kind, rounds = sys.argv[1:]
device, ranks = devices.pick(kind), group.join()
steps, split = training.FASHION_STEPS, benchmarks.fashion_mnist(root).train
images, labels = archives.read_idx_set("FashionMNIST", Path(root), []).train
share = training.FASHION_BATCH // ranks.size
resident = [torch.tensor(array[ranks.rank :: ranks.size][: steps * share], device=device) for array in (images, labels)]

rates = {"hand-written DDP": [], "trainkit": []}
for number in range(int(rounds)):
    with quietly(threads=1):
        model, optimizer = training.fashion_model(steps, device)
        batches = training.batched_by_hand(resident[0], resident[1].long(), share)
        peers.bare(DistributedDataParallel(model), optimizer, batches, device)
        rates["hand-written DDP"].append(training.FASHION_BATCH / model.seconds_a_step())

        model, optimizer = training.fashion_model(steps, device)
        data = Data(split, batch_size=training.FASHION_BATCH)
        training.with_trainkit(model, optimizer, data, kind, run_dir=f"ddp-{number}")
        rates["trainkit"].append(training.FASHION_BATCH / model.seconds_a_step())
if ranks.rank == 0:
    print(json.dumps(rates))

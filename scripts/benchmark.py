"""Runs trainkit and its peers in turn on the same work, and prints medians, spread and ratios.

scripts/install bench
.venv/bin/python scripts/benchmark.py --fashion DIR --photos DIR [--device cuda] [ROW ...]
"""

import argparse
import os
import platform
import statistics
import tempfile
from pathlib import Path

import torch
from bench import commands, embeddings, loading, serving, sharding, shards, text, training, warm_start

ROWS = {
    "loop": training.loop_cost,
    "fashion": training.fashion,
    "muon": training.muon,
    "jpeg": loading.jpeg_folder,
    "start": commands.start_up,
    "ddp": commands.two_processes,
    "fsdp": sharding.memory,
    "checkpoint": training.checkpoint_stall,
    "scale": commands.ten_times,
    "sweep": commands.sweep,
    "files": warm_start.many_files,
    "tars": shards.photo_tars,
    "small-tars": shards.small_tars,
    "index": shards.index_memory,
    "resume": shards.resume,
    "classify": text.classify,
    "lora": text.lora,
    "dpo": text.dpo,
    "embed": embeddings.embed,
    "serve": serving.serve,
}
NEEDS = {
    "jpeg": "photos",
    "tars": "photos",
    "classify": "banking",
    "serve": "banking",
    "lora": "e2e",
    "dpo": "arguments",
    "embed": "e2e",
}


def measure(name, options):
    """A row gives its unit and its contenders, of which the first is the reference."""
    unit, contenders = ROWS[name](options)
    results = {contender: [] for contender in contenders}
    # In turn, so that a busy moment on the machine hits all alike. The short row needs more rounds.
    for _ in range(options.rounds * (8 if name == "loop" else 1)):
        for contender, run in contenders.items():
            results[contender].append(run())
    print(f"\n{name}: {unit}\n{'':34}{'median':>10}{'lowest':>10}{'highest':>10}{'ratio':>8}")
    reference = next(iter(results.values()))
    for contender, values in results.items():
        ratio = statistics.median(value / other for value, other in zip(values, reference, strict=True))
        figures = "".join(f"{figure:>10.5g}" for figure in (statistics.median(values), min(values), max(values)))
        print(f"{contender:34}{figures}{ratio:>8.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--fashion", type=os.path.abspath, default="datasets", help="Fashion-MNIST's data.root")
    parser.add_argument("--photos", type=os.path.abspath, help="JPEG files in class folders")
    parser.add_argument("--banking", type=os.path.abspath, help="the folder with BANKING77's train.csv")
    parser.add_argument("--e2e", type=os.path.abspath, help="the folder with the E2E challenge's trainset.csv")
    parser.add_argument("--arguments", type=os.path.abspath, help="a folder whose train.jsonl has preference pairs")
    parser.add_argument("--files", type=int, default=200_000, help="how many the files row makes")
    parser.add_argument("--samples", type=int, default=10_000_000, help="how far in the resume row starts")
    parser.add_argument("--peers", default="lightning,ignite,accelerate,mmengine", help="comma-separated; may be empty")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    for row in options.rows or ROWS:
        if row in NEEDS and not getattr(options, NEEDS[row]):
            parser.error(f"the {row} row needs --{NEEDS[row]}")
    device = torch.cuda.get_device_name() if options.device == "cuda" else options.device
    print(f"{device}, {os.cpu_count()} cores, {platform.machine()}, torch {torch.__version__}")
    print("A ratio is the median, over the rounds, of a contender's figure divided by the first contender's.")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TRAINKIT_CACHE"] = str(Path(scratch, "cache"))
        for row in options.rows or ROWS:
            measure(row, options)

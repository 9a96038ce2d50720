"""The row that times opening a large folder whose cache is warm. Under torchrun, this file is one of its ranks."""

import io
import json
import os
import socket
import statistics
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from PIL import Image

from bench.clock import quietly
from bench.commands import output_of
from trainkit.data.files.folder import Folder
from trainkit.foundations import group

CLASSES = 100


def many_files(options):
    write_images(Path("many"), options.files)
    costs = defaultdict(list)

    def run(name, ranks, how):
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        by_rank = json.loads(output_of(*launcher, *address, "-m", __name__, "many", how))
        seconds, cpu_seconds, stat_calls = zip(*by_rank, strict=True)
        costs[name].append(sum(cpu_seconds))
        if len(costs[name]) == options.rounds:
            print(f"  {name}: {statistics.median(costs[name]):.2f} s of CPU time, {sum(stat_calls):,} stat calls")
        return max(seconds)

    with quietly():
        Folder(root="many").load()
    contenders = {"1 rank": (1, "together"), "4 ranks": (4, "together"), "4 ranks, each for itself": (4, "apart")}
    unit = f"seconds from the ranks' meeting until each has the data, for {options.files:,} files"
    return unit, {name: partial(run, name, *arguments) for name, arguments in contenders.items()}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_images(root, count):
    for label in range(CLASSES):
        (root / f"class{label}").mkdir(parents=True)
    for number in range(count):
        content = io.BytesIO()
        Image.new("RGB", (8, 8), number).save(content, "PNG")
        (root / f"class{number % CLASSES}" / f"{number}.png").write_bytes(content.getvalue())


def measure_one_rank(root, how):
    ranks, source = group.join(), Folder(root=root)
    real_stat, stat_calls = os.stat, 0

    def counted_stat(*arguments, **keywords):
        nonlocal stat_calls
        stat_calls += 1
        return real_stat(*arguments, **keywords)

    os.stat = counted_stat
    ranks.gather(None)
    began, cpu_before = time.perf_counter(), time.process_time()
    with quietly():
        source.load_on(ranks) if how == "together" else source.load()
    by_rank = ranks.gather((time.perf_counter() - began, time.process_time() - cpu_before, stat_calls))
    if ranks.rank == 0:
        print(json.dumps(by_rank))


if __name__ == "__main__":
    measure_one_rank(*sys.argv[1:])

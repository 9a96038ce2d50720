"""The `serve` row: MiniLM behind `trainkit serve`, with one client and with sixteen."""

import csv
import http.client
import json
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.commands import output_of

REQUESTS = 480
TRAINKIT = [sys.executable, "-m", "trainkit"]


def serve(options):
    table = Path(options.banking, "train.csv")
    with table.open(newline="", encoding="utf-8") as file:
        texts = random.Random(0).sample([row[0] for row in csv.reader(file)][1:], REQUESTS)
    short = ["trainer.steps=1", "data.val_fraction=0", f"trainer.device={options.device}", "run.dir=served"]
    output_of(*TRAINKIT, "train", "experiment=text_classify", f"data.root={table}", *short)
    return "requests a second", {f"{count} client(s)": partial(rate, texts, count, options.device) for count in (1, 16)}


def rate(texts, clients, device):
    command = [*TRAINKIT, "serve", "served", "--port", "0", "--device", device]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(clients) as pool:
        try:
            port = next(int(found[1]) for line in server.stdout if (found := re.search(r"127.0.0.1:(\d+)", line)))
            ask(port, texts[:10])
            start = time.perf_counter()
            list(pool.map(partial(ask, port), (texts[number::clients] for number in range(clients))))
            return len(texts) / (time.perf_counter() - start)
        finally:
            server.terminate()


def ask(port, texts):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for text in texts:
        connection.request("POST", "/predict", json.dumps({"text": text}).encode())
        assert "label" in json.load(connection.getresponse())
    connection.close()

"""Ways to run trainkit, and to read what it wrote."""

import html
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import trainkit
from tests import fork_server
from trainkit.cli.main import dispatch

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data sets are not beside this checkout")
QUIET = {"console": None, "tensorboard": None}
TRAINKIT = [sys.executable, "-m", "trainkit"]


def cli(*arguments):
    """In this process, which saves the imports. A refusal comes as an exception."""
    return dispatch([str(argument) for argument in arguments]) or 0


def train(*overrides):
    return Path(trainkit.train([str(override) for override in overrides])["dir"])


def torchrun(ranks, *options):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address, *options]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    """A real process, whose descendants can be found by a mark in their environment.

    Unless it is `fresh`, it begins with torch imported, and its ranks share one seed for hashing strings.
    """

    def __init__(self, *command, env=None, cwd=None, fresh=False):
        self.mark = uuid.uuid4().hex
        loopback = "lo" if sys.platform == "linux" else "lo0"
        own = {"PYTHONPATH": str(ROOT), "TEST_MARK": self.mark, "GLOO_SOCKET_IFNAME": loopback}
        self.files = [Path(cwd or ".", f".{self.mark}.{name}").absolute() for name in ("out", "err")]
        forking = nullcontext() if fresh else fork_server.in_use()
        with self.files[0].open("w") as out, self.files[1].open("w") as err, forking:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                env={**os.environ, **own, **(env or {})},
                cwd=cwd,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    stdout = property(lambda self: self.files[0].read_text())
    stderr = property(lambda self: self.files[1].read_text())
    output = property(lambda self: self.stdout + self.stderr)

    def family(self):
        found = psutil.process_iter(["environ"])
        return [one for one in found if (one.info["environ"] or {}).get("TEST_MARK") == self.mark]

    def ranks(self):
        """`children()` would include a fork server."""
        return [child for child in psutil.Process(self.pid).children() if "RANK" in child.environ()]

    def until(self, condition, timeout=120):
        deadline = time.monotonic() + timeout
        while not condition():
            if self.popen.poll() is not None or time.monotonic() > deadline:
                self.kill()
                pytest.fail(f"the awaited moment never came:\n{self.output}")
            time.sleep(0.02)
        return self

    def ends_with(self, status, timeout=200):
        try:
            assert self.popen.wait(timeout) == status, self.output
            assert not psutil.wait_procs(self.family(), timeout=5)[1] or not self.family(), "a process was left behind"
        finally:
            self.kill()
        return self

    def kill(self):
        for member in self.family():
            member.kill()


def command(*arguments, status=0, **options):
    return Process(*TRAINKIT, *arguments, **options).ends_with(status)


def load(run, name="weights/final.pt"):
    return torch.load(Path(run) / name, weights_only=True)


def summary(run):
    return json.loads((Path(run) / "summary.json").read_text())


def rows(run):
    """Without timings."""
    lines = (Path(run) / "metrics.jsonl").read_text().splitlines()
    parsed = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    return [{key: value for key, value in row.items() if not key.startswith(("time/", "memory/"))} for row in parsed]


def events(run):
    """(step, tag, value) of every scalar in the raw event files."""
    files = sorted(Path(run, "tensorboard").glob("events.*"))
    found = (event for file in files for event in LegacyEventFileLoader(str(file)).Load())
    values = [(event.step, value.tag, value.simple_value) for event in found for value in event.summary.value]
    return sorted(value for value in values if not value[1].startswith(("time/", "memory/")))


def assert_same(one, other, tolerance=0.0):
    torch.testing.assert_close(one, other, rtol=0, atol=tolerance, check_stride=False)


def assert_same_run(one, other):
    assert rows(one) == rows(other)
    assert summary(one)["best"] == summary(other)["best"]
    assert sorted(os.listdir(Path(one, "weights"))) == sorted(os.listdir(Path(other, "weights")))  # noqa: PTH208
    for file in Path(one, "weights").iterdir():
        assert_same(load(one, f"weights/{file.name}")["model"], load(other, f"weights/{file.name}")["model"])
    last, others_last = (load(run, "checkpoints/last.pt") for run in (one, other))
    if "shards" in last:
        assert last["shards"] == others_last["shards"]  # their checksums
    else:
        for name in (name for name in last if name.partition("/")[0] == "optimizer"):
            assert_same(last[name]["state"], others_last[name]["state"])


def write_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)


def make_photos(root, classes=("blue", "green", "red"), count=10, seed=0):
    """Noisy images of various sizes, each class with its own tint."""
    generator = np.random.default_rng(seed)
    for number, name in enumerate(classes):
        for index in range(count):
            pixels = generator.integers(0, 200, (*generator.integers(20, 40, 2), 3))
            pixels[..., number % 3] += 20
            write_image(Path(root, name, f"{index}.png"), pixels)
    return Path(root).absolute()


def make_scans(root, values=(0, 255), count=10, seed=0):
    """Images of various sizes, in stripes whose brightness gives the mask's value."""
    generator = np.random.default_rng(seed)
    for index in range(count):
        height, width = generator.integers(24, 40, 2)
        labels = np.tile((np.arange(width) // 6 + index) % len(values), (height, 1))
        pixels = labels[..., None] * (200 // len(values)) + generator.integers(0, 30, (height, width, 3))
        write_image(Path(root, "images", f"{index}.png"), pixels)
        write_image(Path(root, "masks", f"{index}.png"), np.array(values)[labels])
    return Path(root).absolute()


def in_a_browser(url, *more_flags):
    """The JSON that the page's script has written between two marks `RESULT`. Only loopback can be reached."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-sync no-proxy-server"
    flags += " disable-background-networking disable-component-update"
    flags += " allow-file-access-from-files enable-logging=stderr user-data-dir=profile dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    offline = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    process = Process(browser, *(f"--{flag}" for flag in (*flags.split(), offline, *more_flags)), url).ends_with(0)
    assert "CONSOLE" not in process.stderr
    return json.loads(html.unescape(process.stdout.split("RESULT")[1]))

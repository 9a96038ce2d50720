"""Unpacks and uses a fixture. The script that stores the expected results and the tests share this."""

import contextlib
import functools
import io
import json
import re
import shutil
import signal
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import trainkit
from tests.compatibility import interrupt
from tests.support import Process, cli, command

HERE = Path(__file__).parent
PLACEHOLDER = "/tmp/trainkit-fixtures"  # the working directory of every stored command
RUN = Path("run")  # and its run.dir
STATES = ("finished", "interrupted")
TERMINATED = 128 + signal.SIGTERM


_UNPACKED = tempfile.TemporaryDirectory()


@functools.cache
def unpacked(format):
    """The folder with the content of that format's archive."""
    with tarfile.open(HERE / f"{format}.tar.xz") as archive:
        archive.extractall(Path(_UNPACKED.name, format), filter="data")
    return Path(_UNPACKED.name, format)


def pack(folder, target):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(target, "x:xz") as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.add(path, path.relative_to(folder), filter=anonymous)


def in_every_format(pattern):
    formats = [archive.name.removesuffix(".tar.xz") for archive in HERE.glob("*.tar.xz")]
    return sorted(path for format in formats for path in unpacked(format).glob(pattern))


@dataclass
class Fixture:
    folder: Path
    command: list
    stopped_at: int
    predict: list  # the arguments after the run; none for a model that takes no images
    trust: bool = False
    tolerance: float = 1e-4  # of the weights after continuing

    @classmethod
    def read(cls, folder):
        return cls(folder, **json.loads((folder / "fixture.json").read_text()))

    @property
    def is_sweep(self):
        return "-m" in self.command

    @property
    def flags(self):
        return ["--trust"] if self.trust else []

    def unpack(self, state):
        """Make the working directory what it was when the command left the run in that state."""
        shutil.copytree(self.folder.parent / "inputs", ".", dirs_exist_ok=True)
        shutil.copytree(self.folder / state, RUN)
        relocate(RUN, str(Path.cwd()))

    def execute(self, *arguments):
        if self.is_sweep:  # it forks, which is not safe once torch has computed in this process
            command(*arguments)
        else:
            assert cli(*arguments) == 0

    def execute_until(self, step, *arguments):
        """The command, stopped at that step (of its second trial, in a sweep)."""
        if self.is_sweep:
            Process(sys.executable, "-m", interrupt.__name__, step, *arguments).ends_with(TERMINATED)
            return
        with interrupt.at_step(step), pytest.raises(trainkit.Interrupted):
            cli(*arguments)

    def evaluation(self, run):
        """The metrics and, where samples are files, which of them are held out."""
        metrics = json.loads(printed("eval", run, "--json", "--save", "samples.jsonl", *self.flags))
        samples = map(json.loads, Path("samples.jsonl").read_text().splitlines())
        paths = [sample.get("path", "") for sample in samples]
        held_out = [path.removeprefix(f"{Path.cwd()}/") for path in paths if path.endswith(".png")]
        return {"metrics": metrics, "held_out": held_out}

    def write_predictions(self, run, folder):
        folder.mkdir(parents=True, exist_ok=True)
        if self.predict:
            *arguments, output = self.predict
            assert cli("predict", run, *arguments, folder / output, "--device", "cpu", *self.flags) == 0
            return
        model = trainkit.load(run, device="cpu", trust=self.trust)
        output = model(torch.tensor(json.loads(Path("points.json").read_text())))
        (folder / "output.json").write_text(json.dumps(output.tolist()) + "\n")


def runs_in(folder):
    """The run itself, or the started trials of a sweep."""
    return sorted(path.parent for path in folder.rglob("summary.json"))


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert cli(*arguments) == 0
    return output.getvalue()


def ranking(folder):
    runs = json.loads(printed("compare", folder, "--json"))
    return [{"name": Path(run["dir"]).name, **{key: run[key] for key in ("status", "metric", "value")}} for run in runs]


def report_sections(folder):
    assert cli("report", folder, "--output", "page.html") == 0
    return re.findall(r"<h2[^>]*>(.*?)</h2>", Path("page.html").read_text())


def relocate(folder, place):
    """Rewrite the stored paths. No trainkit code takes part, so a new release cannot upgrade the files here."""
    for path in folder.rglob("*"):
        if path.suffix in (".yaml", ".json"):
            path.write_bytes(path.read_bytes().replace(PLACEHOLDER.encode(), place.encode()))
        elif path.suffix == ".pt":
            torch.save(_relocated(torch.load(path, weights_only=True), place), path)
    for checkpoints in folder.rglob("checkpoints"):  # it is not stored
        (checkpoints / "last.pt").hardlink_to(max(checkpoints.glob("step-*.pt")))


def _relocated(value, place):
    if isinstance(value, str):
        return value.replace(PLACEHOLDER, place)
    if isinstance(value, dict):
        return {key: _relocated(item, place) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_relocated(item, place) for item in value)
    return value

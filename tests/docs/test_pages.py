"""Each page's commands and snippets run in order, in this process, on tiny models and for two steps."""

import io
import os
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from tests.audio.making import make_whisper
from tests.docs.pages import PAGES, blocks_in, name_of
from tests.photos.making import make_backbone
from tests.support import cli
from tests.text.making import make_decoder, make_encoder
from trainkit.workflows import train as training
from trainkit.workflows.serving import server

# A folder with a published model's name takes its place.
STAND_INS = {
    "facebook/dinov2-small": make_backbone,
    "sentence-transformers/all-MiniLM-L6-v2": make_encoder,
    "HuggingFaceTB/SmolLM2-135M-Instruct": make_decoder,
    "openai/whisper-tiny": make_whisper,
}
SHORT = ["trainer.steps=2", "eval.every=2steps", "trainer.precision=fp32", "~hooks.tensorboard"]
TIMM = ["model.name=test_resnet", "model.pretrained=false", "data.image_size=32"]
SMALL = {
    **dict.fromkeys(["experiment=finetune", "experiment=regress"], TIMM),
    "experiment=segment": [*TIMM, "data.resolution=32"],
    "experiment=detect": [*TIMM, "data.train_size=32", "task.max_boxes=3"],
    "experiment=sft": ["task.max_tokens=4"],
    "experiment=dpo": ["task.max_tokens=4"],
    "experiment=char_gpt": ["task.max_tokens=4", "model.width=16"],
    "experiment=simclr": ["data.image_size=16"],
    "experiment=gan": ["data.image_size=16"],
    "photos": ["data.image_size=32"],
}
NOT_WALKED = ("commands.md", "performance.md")
NOT_TRAINKIT = ("pip", "scripts/run", "scripts/test", "sbatch")


def is_run(block):
    has_commands = any(words[0] not in NOT_TRAINKIT for words in block.commands())
    return block.mark != "not run" and (has_commands or block.language == "python" or block.mark.startswith("file"))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    for name, make in STAND_INS.items():
        make(folder / name)
    return folder


class Reader:
    def __init__(self):
        self.app = None
        self.names = {"__name__": "__main__"}

    def follow(self, block):
        if block.mark.startswith("file"):
            path = Path(block.mark.removeprefix("file: "))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block.text)
        elif block.language == "python":
            exec(block.text, self.names)
        for program, *words in block.commands():
            {"trainkit": self.trainkit, "curl": self.curl, "cd": os.chdir}[program](*words)

    def trainkit(self, command, *words):
        more = [one for word in words for one in SMALL.get(word, ())] if command in ("train", "check", "audit") else []
        if command == "train" and "--cfg" not in words:
            words = [
                word for word in words if not word.startswith(("trainer.epochs=", "trainer.steps=", "eval.every="))
            ]
            more += SHORT
        assert cli(command, *words, *more, *["--port", "0"] * (command == "serve")) == 0

    def curl(self, _, field, url):
        name, path = field.split("=@")
        with TestClient(self.app, base_url="http://127.0.0.1:8000") as client:  # in this process, without a socket
            answer = client.post(url, files={name: Path(path).read_bytes()})
        assert answer.json().keys() >= {"label", "confidence"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in NOT_WALKED and any(map(is_run, blocks_in(page)))], ids=name_of
)
def test_a_reader_can_follow_the_page(page, published, own_runs, monkeypatch):
    for owner in published.iterdir():
        Path(owner.name).symlink_to(owner)
    reader, modules = Reader(), set(sys.modules)
    monkeypatch.setattr(server, "serve", lambda app, _: setattr(reader, "app", app))
    if page.name not in ("tutorial.md", "add-a-task.md"):  # the charts take as long as the runs
        monkeypatch.setattr(training, "write_report", lambda _: None)
    monkeypatch.setattr(sys, "stdin", io.StringIO("/exit\n"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    home = str(Path.cwd())
    try:
        for block in filter(is_run, blocks_in(page)):
            reader.follow(block)
    finally:
        for name in set(sys.modules) - modules:
            if str(vars(sys.modules[name]).get("__file__")).startswith(home):
                del sys.modules[name]


def test_the_snippets_that_are_not_run_compile():
    snippets = [block.text for page in PAGES for block in blocks_in(page) if block.language == "python"]
    assert [compile(text, "snippet", "exec") for text in snippets]

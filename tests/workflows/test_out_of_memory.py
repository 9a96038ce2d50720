"""Running out of memory gives a short message with the keys that help, in every command that runs a model."""

import os
from pathlib import Path

import pytest
import torch

from tests.support import cli, command, make_photos, summary, train
from trainkit.foundations import out_of_memory, tensor_files
from trainkit.workflows import exits

RUN = ["model=custom", f"model._target_={__name__}.Hungry", "trainer.steps=2", "~hooks.tensorboard"]


def allocate_too_much(*_arguments, **_options):
    torch.empty(2**50)


class Hungry(torch.nn.Linear):
    def __init__(self, num_classes):
        super().__init__(64, num_classes)
        if os.environ.get("HUNGRY") == "building":
            allocate_too_much()

    def forward(self, images):
        if os.environ.get("HUNGRY") == ("training" if self.training else "evaluating"):
            allocate_too_much()
        return super().forward(images.flatten(1))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(*RUN, f"run.dir={tmp_path_factory.mktemp('run')}")


@pytest.mark.parametrize(
    ("arguments", "when", "key"),
    [
        (["train", *RUN], "building", "smaller model"),
        (["train", *RUN], "evaluating", "eval.batch_size"),
        (["check", *RUN], "training", "trainer.micro_batch_size"),
        (["find-lr", *RUN], "training", "trainer.micro_batch_size"),
        (["eval", "RUN", "--trust"], "evaluating", "eval.batch_size"),
        (["predict", "RUN", "photos", "--output", "found.csv", "--trust"], "evaluating", "--batch-size"),
        (["export", "RUN", "-o", "model.pt2", "--trust"], "evaluating", "--input-shape"),
    ],
)
def test_each_command_names_what_helps(arguments, when, key, run, monkeypatch, capsys):
    make_photos("photos", count=1)
    monkeypatch.setenv("HUNGRY", when)
    monkeypatch.setattr(exits.signal, "signal", lambda *_: None)  # the tests' process keeps its handlers
    assert exits.exit_status_of(lambda: cli(*(run if word == "RUN" else word for word in arguments))) == 1
    said = capsys.readouterr().err
    assert "Error: Out of memory" in said and key in said and "Traceback" not in said


def test_ranks_say_it_once_and_the_log_has_the_traceback():
    process = command("train", *RUN, "run.dir=run", "trainer.processes=2", status=1, env={"HUNGRY": "training"})
    assert process.stderr.count("trainer.micro_batch_size") == 1 and "Traceback" not in process.stderr
    assert "in allocate_too_much" in Path("run/train.log").read_text()
    assert summary("run")["status"] == "failed"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError("MPS backend out of memory (MPS allocated: 17.2 GB)"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        MemoryError(),
    ],
)
def test_a_script_gets_the_error_itself(error, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(Hungry, "forward", fail)
    with pytest.raises(type(error)) as caught:
        train(*RUN)
    assert caught.value is error and "eval.batch_size" in str(out_of_memory.explained(error))


def test_a_checkpoint_that_does_not_fit_is_not_taken_for_damaged(run, monkeypatch):
    monkeypatch.setattr(torch, "load", allocate_too_much)
    with pytest.raises(RuntimeError, match="allocate"):
        tensor_files.read(run / "checkpoints/last.pt")

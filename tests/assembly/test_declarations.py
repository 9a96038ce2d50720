"""A task's `columns` and `head`."""

import pytest
import torch

import trainkit
from tests.support import load, train
from tests.text import making
from trainkit import Task, UsageError
from trainkit.foundations.catalog import BUILT_IN, COLUMNS, IN_SHARDS


class Undeclared(Task):
    def train_step(self, model, batch):
        return model(**batch["input"]).square().mean()


class Generating(Undeclared):
    model_head = "text-generation"


class Unknown(Undeclared):
    model_head = "os.getcwd"


def test_every_data_source_declares_its_columns():
    assert {*COLUMNS, *IN_SHARDS.values()} == set(BUILT_IN["data"])


@pytest.mark.parametrize(
    ("task", "data", "fix"),
    [
        ("text_classification", "corpus", "labelled_text"),
        ("language_model", "labelled_text_shards", "corpus or data=chats"),
        ("regression", "folder", "regression"),
        ("segmentation", "folder", "masks"),
        ("classification", "masks", "folder"),
    ],
)
def test_unsuited_data_is_refused_before_it_is_read(task, data, fix):
    with pytest.raises(UsageError, match=f"task={task} needs samples with .* Choose data={fix}"):
        train(f"task={task}", f"data={data}", "data.root=absent")


def test_the_task_picks_the_head_and_the_weights_remember_it():
    making.write_csv("texts.csv", making.labelled())
    common = ["data=labelled_text", "data.root=texts.csv", "model=hf", f"model.name={making.make_decoder('model')}"]
    common += ["task=custom", "trainer.steps=1"]
    runs = {
        name: train(*common, f"task._target_={__name__}.{name}", f"run.dir={name}")
        for name in ("Undeclared", "Generating")
    }
    earlier = load(runs["Undeclared"])
    del earlier["data"]["base_model"]["head"]
    torch.save(earlier, "earlier.pt")
    networks = [type(trainkit.load(path).model.network).__name__ for path in (*runs.values(), "earlier.pt")]
    assert networks == ["LlamaForSequenceClassification", "LlamaForCausalLM", "LlamaForSequenceClassification"]
    with pytest.raises(UsageError, match=r"needs the head os\.getcwd, and model=hf has"):
        train(*common, f"task._target_={__name__}.Unknown")

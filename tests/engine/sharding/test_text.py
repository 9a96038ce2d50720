import json

import pytest

from tests.engine.sharding import text_ranks
from tests.engine.sharding.test_fsdp import assert_alike
from tests.support import Process, load, torchrun
from tests.text import making


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = making.make_texts(tmp_path_factory.mktemp("sharded-text"))
    making.make_decoder(root / "decoder")
    making.make_encoder(root / "encoder", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    Process(*torchrun(2), "-m", text_ranks.__name__, cwd=root).ends_with(0)
    return root


def generated_in(run):
    sections = json.loads((run / "evaluations/val.json").read_text())["sections"]
    return [section for section in sections if section["id"] == "samples"]


@pytest.mark.parametrize("case", text_ranks.CASES)
def test_two_ranks_give_the_weights_and_metrics_of_one_process(root, case):
    alone = text_ranks.run(root, case, "trainer.activation_checkpointing=false")
    assert "shards" in load(root / case, "checkpoints/last.pt")
    assert_alike(root / case, alone, 1e-2 if "bf16" in case else 1e-5)
    if case in ("lora", "tied", "dpo"):
        assert generated_in(root / case) == generated_in(alone) != []


def test_only_rank_0_loads_the_published_weights(root):
    first, second = (json.loads((root / f"{rank}.json").read_text()) for rank in (0, 1))
    assert len(first["loads"]) == 7
    assert second == {"loads": [], "held": [0] * 8}


def test_a_checkpoint_holds_the_adapters_alone(root):
    assert "Resuming from step 3" in (root / "lora/train.log").read_text()
    names = load(root / "lora", "checkpoints/last.pt")["model"]
    assert names and all("lora_" in name for name in names)

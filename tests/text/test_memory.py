"""Micro-batches by tokens, the loss in chunks, frozen weights in 16 and 4 bits, and the estimate."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import trainkit
from tests import toys
from tests.engine.sharding.test_fsdp import assert_alike
from tests.support import assert_same, assert_same_run, cli, load, rows, summary, train
from tests.text import fake_memory, ranks
from tests.text.making import chats, in_bf16, make_decoder, recipe
from tests.text.test_data import said
from tests.text.test_training import gradients
from trainkit import Interrupted, UsageError
from trainkit.data.order import BatchPartition
from trainkit.data.text.tokenizers import Characters, Tokenization
from trainkit.engine import undo
from trainkit.models.hf import hf_model, loading, token_losses
from trainkit.models.hf.nf4 import Nf4Linear

TIGHT = "trainer.memory_gb=1.0005"  # the process is reckoned at 1 GB


@given(st.lists(st.integers(1, 90), min_size=1, max_size=20).map(np.array), st.integers(1, 4), st.integers(1, 200))
def test_micro_batches_keep_to_the_budget_and_hold_each_sample_once(lengths, count, budget):
    by_rank = [BatchPartition(rank, count, 3, budget).spans_within_budget(lengths) for rank in range(count)]
    parts = [np.arange(len(lengths))[span] for spans in by_rank for span in spans]
    assert np.concatenate(parts).tolist() == list(range(len(lengths)))
    assert all(len(part) == 1 or (len(part) <= 3 and len(part) * lengths[part].max() <= budget) for part in parts)
    assert max(map(len, by_rank)) - min(map(len, by_rank)) <= 1  # FSDP has one spare pass


class Passes(trainkit.Hook):
    seen = []

    def prepare_batch(self, trainer):
        self.seen.append(trainer.batch["input"]["input_ids"].numel())


def test_little_memory_divides_the_steps_and_changes_no_gradient(root):
    roomy = train(*ranks.steady(root, "sft"))
    tight = train(*ranks.steady(root, "sft"), TIGHT, f"+hooks.passes._target_={__name__}.Passes")
    assert summary(roomy)["memory"].items() >= {"micro_batch_tokens": None, "activation_checkpointing": False}.items()
    plan = summary(tight)["memory"]
    assert plan["activation_checkpointing"] and max(Passes.seen) <= plan["micro_batch_tokens"] < 200
    assert_alike(tight, roomy)


def test_a_resumed_run_keeps_its_micro_batches_where_there_is_more_memory(root):
    common = [*recipe(root, "sft"), "model.lora_dropout=0.2", ranks.MISHAP]
    toys.arm()
    with pytest.raises(Interrupted):
        train(*common, TIGHT, "run.dir=broken")
    assert_same_run(train(*common, "run.dir=broken"), train(*common, TIGHT))


def test_a_token_budget_is_refused_for_images():
    with pytest.raises(UsageError, match="micro_batch_tokens is for text"):
        train("trainer.micro_batch_tokens=100")


@pytest.mark.parametrize(
    ("kind", "changes", "is_chunked"),
    [
        ("llama", {}, True),
        ("gemma2", {"final_logit_softcapping": 0.5, "head_dim": 8}, True),
        ("granite", {"logits_scaling": 4.0}, True),
        ("cohere", {}, True),
        ("roberta", {"is_decoder": True, "pad_token_id": 1}, False),
    ],
)
def test_the_loss_in_chunks_has_the_gradient_of_transformers(monkeypatch, kind, changes, is_chunked):
    folder = make_decoder("model", kind, intermediate_size=32, num_key_value_heads=2, **changes)
    model = hf_model(Tokenization(Characters("ab"), 64), name=str(folder)).eval()
    assert model.chunks_logits == is_chunked
    ids = torch.randint(2, 300, (2, 12), generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(token_losses, "LOGITS_AT_ONCE", 5 * model.network.config.vocab_size)
    sizes = []
    with model.network.get_output_embeddings().register_forward_hook(lambda *seen: sizes.append(len(seen[-1]))):
        found = gradients(model(ids[:, :-1], scored=torch.arange(22), targets=ids[:, 1:].flatten()).mean(), model)
    assert not is_chunked or max(sizes) == 5
    assert_same(found, gradients(model.network(ids, labels=ids).loss, model), 1e-5)


def frozen_types(run):
    from trainkit.workflows.trained import Trained

    model = Trained.open(run, None, False, None).model()
    return {parameter.dtype for parameter in model.parameters() if not parameter.requires_grad}


def test_frozen_weights_keep_the_published_precision_where_training_computes_in_it(root):
    common = [*recipe(root, "sft"), "trainer.steps=1", "task.samples=0"]
    published = f"model.name={in_bf16(root / 'decoder', 'half')}"
    assert frozen_types(train(*common, published, "trainer.precision=bf16")) == {torch.bfloat16}
    assert frozen_types(train(*common, published)) == {torch.float32}
    assert frozen_types(train(*common, "trainer.precision=bf16")) == {torch.float32}


def test_an_nf4_layer_computes_with_the_weights_that_bitsandbytes_gives():
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    torch.manual_seed(0)
    dense, inputs = torch.nn.Linear(128, 6), torch.randn(2, 3, 128, requires_grad=True)
    layer = Nf4Linear(dense, torch.device("cpu"))
    assert layer.weight.nbytes == 128 * 6 / 2
    rounded = dequantize_4bit(*quantize_4bit(dense.weight.data, blocksize=64, quant_type="nf4"))
    assert 0 < (rounded - dense.weight).norm() < 0.15 * dense.weight.norm()
    found, expected = layer(inputs), torch.nn.functional.linear(inputs, rounded, dense.bias)
    assert_same(*([one, *torch.autograd.grad(one.square().sum(), inputs)] for one in (found, expected)), 1e-6)


def test_a_quantised_run_learns_and_exports_the_model_that_it_trained(root):
    run = train(*recipe(root, "sft"), "model.quantize=nf4", "trainer.steps=12", "eval.every=1steps")
    assert torch.uint8 in frozen_types(run) and {"lora_" in key for key in load(run)["model"]} == {True}
    assert rows(run)[-1]["val/loss"] < 0.9 * rows(run)[0]["val/loss"]
    assert cli("export", run, "--format", "hf", "--adapter", "--output", "adapter") == 0
    assert cli("export", run, "--format", "hf", "--output", "out") == 0
    ids = transformers.AutoTokenizer.from_pretrained("out").apply_chat_template(chats()[1], return_tensors="pt")
    merged = transformers.AutoModelForCausalLM.from_pretrained("out")
    assert_same(merged(**ids).logits, trainkit.load(run).model(ids["input_ids"]), 1e-4)
    for override, message in ("model.lora=null", "needs adapters"), ("trainer.parallel=fsdp", "cannot go with"):
        with pytest.raises(UsageError, match=message):
            train(*recipe(root, "sft"), "model.quantize=nf4", override)


def test_the_base_is_hashed_once_and_never_copied_for_a_dry_run(root, monkeypatch):
    hashed, copied = [], []
    hash_of, restorer = loading._hash_of, undo._tensor_restorer
    monkeypatch.setattr(loading, "_hash_of", lambda files: hashed.append(files) or hash_of(files))
    monkeypatch.setattr(undo, "_tensor_restorer", lambda tensor: copied.append(tensor) or restorer(tensor))
    shutil.copytree(root / "decoder", "base")
    trainkit.load(train(*recipe(root, "sft"), "model.name=base", "trainer.steps=1"))
    assert len(hashed) == 1
    assert {one.requires_grad for one in copied if isinstance(one, torch.nn.Parameter)} == {True}


@pytest.mark.parametrize(("name", "gigabytes", "quantize"), fake_memory.TARGETS)
def test_a_large_model_fits_its_target_by_default(name, gigabytes, quantize):
    """Memory grows alike with each layer, so two short models give the count for the whole."""
    shape = fake_memory.SHAPES[name]
    plan = fake_memory.planned(fake_memory.on_meta(shape, quantize=quantize), gigabytes)
    short, longer = (
        fake_memory.counted(fake_memory.on_meta(shape | {"num_hidden_layers": count}, quantize=quantize), plan)
        for count in (2, 3)
    )
    counted = short + (shape["num_hidden_layers"] - 2) * (longer - short)
    assert 0.7 * plan.estimated_bytes < counted < plan.estimated_bytes - 1e9 < (gigabytes - 1) * 1e9


def test_check_says_what_would_fit_without_the_weights(root, capsys):
    shutil.copytree(root / "decoder", "large", ignore=shutil.ignore_patterns("*.safetensors"))
    transformers.LlamaConfig(**fake_memory.SHAPES["8B"], dtype="bfloat16").save_pretrained("large")
    common = [*recipe(root, "sft"), "model.name=large", "trainer.precision=bf16", "trainer.memory_gb=12"]
    with pytest.raises(UsageError, match="run out of memory"):
        cli("check", *common)
    assert re.search(r"estimated 1\d\.\d GB of 12\.0 GB.* \d\.\d GB, which fits with model.quantize=nf4", said(capsys))
    assert cli("check", *common, "model.quantize=nf4", "--memory") == 0
    assert not list(Path("large").glob("*.safetensors"))

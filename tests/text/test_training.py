import math
import signal

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.engine.sharding.test_fsdp import assert_alike
from tests.support import Process, assert_same, assert_same_run, command, rows, torchrun, train
from tests.text import ranks
from tests.text.making import RECIPES, make_decoder, recipe
from tests.text.test_data import whole
from trainkit import Hook, UsageError
from trainkit.data.text.chats import Chats
from trainkit.data.text.labelled import LabelledText
from trainkit.data.text.lengths import groups_by_length, packed
from trainkit.models.gpt import GPT
from trainkit.models.hf import hf_model
from trainkit.tasks.text.classification import TextClassification
from trainkit.tasks.text.language_model import LanguageModel

LENGTHS = st.lists(st.integers(1, 300), min_size=1, max_size=20).map(np.array)


@given(LENGTHS)
def test_groups_hold_each_sample_once_with_the_longest_last(lengths):
    groups = groups_by_length(lengths, torch.device("cpu"))
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))
    assert all(lengths[group[-1]] == lengths[group].max() for group in groups)


@given(LENGTHS, st.integers(200, 900))
def test_packing_keeps_each_token_and_its_position(lengths, widest):
    if packing := packed(lengths, widest):
        assert packing.sources.shape[1] <= widest
        real = np.flatnonzero(np.arange(lengths.max()) < lengths[:, None])
        places = packing.places.flat[real]
        assert packing.sources.flat[places].tolist() == real.tolist()
        assert packing.positions.flat[places].tolist() == (real % lengths.max()).tolist()
        assert packing.sources.size < len(lengths) * lengths.max()


def gradients(loss, model):
    return [loss.detach(), *torch.autograd.grad(loss, [one for one in model.parameters() if one.requires_grad])]


@pytest.mark.parametrize("pack", [True, False])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "mamba"])
def test_a_chat_batch_has_the_gradient_of_its_samples_alone(root, kind, pack):
    folder = str(make_decoder("model", kind))
    data = Chats(root=f"{root}/chats.jsonl", tokenizer=folder, max_eval_samples=6, val_fraction=0.3).load()
    batch = whole(data.splits()["val"])
    model = hf_model(data.info.text, name=folder).eval()
    assert packed(batch["meta"]["length"])
    assert model.takes_packed == (kind != "mamba")
    logits = []
    with model.network.get_output_embeddings().register_forward_hook(lambda *seen: logits.append(seen[-1].shape)):
        found = gradients(LanguageModel(data.info.text, pack=pack).train_step(model, batch)["loss"], model)
    scored = int((batch["target"] >= 0).sum())
    assert logits == [(scored, data.info.text.tokenizer.vocab_size)]

    samples = zip(batch["input"]["input_ids"], batch["target"], batch["meta"]["length"], strict=True)
    sums = [
        F.cross_entropy(model.network(ids[None, :n]).logits[0], target[:n], reduction="sum", ignore_index=-100)
        for ids, target, n in samples
    ]
    assert_same(found, gradients(sum(sums) / scored, model), 1e-5)


def test_llama_4_takes_the_default_adapters_and_rows_in_which_its_attention_is_not_rescaled(root):
    sizes = {"intermediate_size": 16, "intermediate_size_mlp": 16, "head_dim": 8, "num_key_value_heads": 2}
    folder = make_decoder(
        "model", "llama4_text", num_local_experts=2, no_rope_layers=[0, 0], floor_scale=64, attn_scale=5.0, **sizes
    )
    common = [*ranks.steady(root, "sft"), f"model.name={folder}", "trainer.steps=2", "task.samples=0"]
    assert_alike(train(*common), train(*common, "task.pack=false"))


def test_a_variable_length_kernel_gets_the_bounds_of_each_packed_sample(root):
    """A reference with flash attention's interface stands in for the kernel, which needs a GPU."""
    from transformers import AttentionInterface

    def by_sample(_layer, query, key, value, _mask, cu_seq_lens_q, max_length_q, **_):
        lengths = cu_seq_lens_q.diff().tolist()
        assert len(query) > 1 and max(lengths) <= max_length_q and cu_seq_lens_q.dtype == torch.int32
        samples = zip(
            *(one.transpose(0, 1).flatten(1, 2).split(lengths, 1) for one in (query, key, value)), strict=True
        )
        mixed = [F.scaled_dot_product_attention(*one, is_causal=True, enable_gqa=True) for one in samples]
        return torch.cat(mixed, 1).transpose(0, 1).unflatten(0, (len(query), -1)), None

    data = Chats(root=f"{root}/chats.jsonl", tokenizer=f"{root}/decoder").load()
    batch, task = whole(data.train), LanguageModel(data.info.text)
    model = hf_model(data.info.text, name=f"{root}/decoder", attention="eager").eval()
    assert model.network.config._attn_implementation == "eager"
    expected = gradients(task.train_step(model, batch)["loss"], model)
    AttentionInterface.register("by_sample", by_sample)
    model.network.set_attn_implementation("by_sample")
    model.attention = "flash_attention_2"
    assert_same(gradients(task.train_step(model, batch)["loss"], model), expected, 1e-5)


def test_groups_by_length_have_the_gradient_of_the_padded_batch(root):
    data = LabelledText(root=f"{root}/labelled.csv", tokenizer=f"{root}/encoder").load()
    batch = whole(data.splits()["train"])
    model = hf_model(data.info.text, data.info.classes, name=f"{root}/steady_encoder")
    assert len(groups_by_length(batch["meta"]["length"], torch.device("cpu"))) > 1
    loss = TextClassification(data.info.classes).train_step(model, batch)
    expected = model.network(**batch["input"], labels=batch["target"]).loss
    assert_same(gradients(loss, model), gradients(expected, model), 1e-6)


@pytest.mark.parametrize("classic", [False, True])
def test_the_gpt_sees_only_earlier_tokens(classic):
    torch.manual_seed(0)
    model = GPT(10, 8, width=16, classic=classic)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    one, other = model(torch.tensor([[1, 2, 3, 4, 5, 6], [1, 2, 3, 9, 5, 6]]))
    assert (one - other).abs().amax(1).gt(1e-5).tolist() == [False] * 3 + [True] * 3


def test_the_gpt_learns_and_logs_its_speed_and_perplexity(root):
    run = train(*recipe(root, "char_gpt"), "trainer.steps=60", "model.width=32")
    last = rows(run)[-1]
    assert last["val/loss"] < 1.5  # a uniform guess has 3.2
    assert last["val/perplexity"] == pytest.approx(math.exp(last["val/loss"]))
    assert "time/tokens_per_second" in (run / "metrics.jsonl").read_text()
    assert b"val/samples" in b"".join(path.read_bytes() for path in (run / "tensorboard").iterdir())
    assert "Samples" in (run / "report.html").read_text()


@pytest.fixture(scope="module")
def on_two_ranks(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text-ranks")
    Process(*torchrun(2), "-m", ranks.__name__, root, cwd=folder).ends_with(0)
    return folder


@pytest.mark.parametrize("name", RECIPES)
def test_two_ranks_with_micro_batches_take_the_steps_of_one(root, on_two_ranks, name):
    padded = ["task.pack=false"] if name == "sft" else []
    assert_alike(on_two_ranks / "steady" / name, train(*ranks.steady(root, name), *padded))


def test_no_pair_is_won_before_the_first_update(on_two_ranks):
    assert rows(on_two_ranks / "steady" / "dpo")[0]["train/preference_accuracy"] == 0


@pytest.mark.parametrize("name", RECIPES)
def test_two_ranks_resume_bit_for_bit(on_two_ranks, name):
    assert "Resuming from step 3" in (on_two_ranks / "broken" / name / "train.log").read_text()
    assert_same_run(on_two_ranks / "broken" / name, on_two_ranks / "unbroken" / name)


@pytest.mark.parametrize("name", RECIPES)
def test_a_killed_run_resumes_bit_for_bit(root, name):
    common = [*ranks.noisy(root, name), "+hooks.mishap.kind=kill", "+hooks.mishap.step=5", "trainer.steps=9"]
    common += ["checkpoint.every=2steps"]
    toys.arm()
    command("train", *common, "run.dir=killed", status=-signal.SIGKILL)
    resumed = train(*common, "run.dir=killed")
    assert "Resuming from step" in (resumed / "train.log").read_text()
    assert_same_run(resumed, train(*common))


def test_compiling_changes_no_result(root):
    common = [*ranks.steady(root, "sft"), "+model.options.num_hidden_layers=1", "model.lora=null", "trainer.steps=3"]
    assert_alike(train(*common, "trainer.compile=eager"), train(*common))


def test_later_steps_compile_nothing_new(root):
    torch.compiler.reset()
    common = [*recipe(root, "sft"), "+model.options.num_hidden_layers=1", "model.lora_targets=[q_proj]"]
    train(*common, "trainer.steps=12", "trainer.compile=eager", f"+hooks.frozen._target_={__name__}.NoMoreCompiling")


class NoMoreCompiling(Hook):
    def after_step(self, trainer):
        torch.compiler.set_stance("fail_on_recompile" if 3 <= trainer.step < trainer.total_steps else "default")

    def close(self, trainer):
        torch.compiler.set_stance("default")


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("sft", "model.name={root}/encoder data.tokenizer={root}/decoder", "it sees the tokens that it should predict"),
        ("sft", "model.lora_targets=[qproj]", "no layer is called qproj. Some are: .*q_proj"),
        ("sft", "model.lora_targets=[q_proj,lm_head]", "lm_head shares its weight"),
        ("sft", "model.attention=flash_attention_2", "needs a CUDA GPU"),
        ("sft", "model.pretrained=false", "LoRA would freeze a random model"),
        ("sft", "model.name=someone/absent", "hf download someone/absent --local-dir FOLDER"),
        ("text_classify", "data.max_length=65", "the model takes 64 tokens"),
        ("text_classify", "+model.options.hidden_dropout=0.2", "no such setting.*hidden_dropout_prob"),
        ("text_classify", "model.name=./absent", "there is no folder ./absent"),
        ("char_gpt", "model.heads=3", "multiple of 6"),
    ],
)
def test_mistakes_are_refused_before_step_1(root, name, overrides, message):
    with pytest.raises(UsageError, match=message):
        train(*recipe(root, name), *overrides.format(root=root).split())

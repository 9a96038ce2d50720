"""DDP is the reference: test_distributed compares it with one process, and test_trainer that with a plain loop."""

import hashlib
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import trainkit
from tests import toys
from tests.engine.sharding import ranks
from tests.engine.sharding.parts import Net
from tests.support import Process, assert_same, load, rows, summary, torchrun, train
from trainkit import UsageError
from trainkit.assembly.meta_init import built_on_meta
from trainkit.runs import formats
from trainkit.runs.upgrade import upgrade

TOLERANCES = {"bf16": 2e-3, "fp16": 2e-3, "muon": 1e-4}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fsdp")


@pytest.fixture(scope="module")
def seen(folder):
    """By scenario and rank."""
    for count in 3, 4:
        Process(*torchrun(count), "-m", "tests.engine.sharding.ranks", f"{count}.pt", cwd=folder).ends_with(0, 280)
    return torch.load(folder / "3.pt", weights_only=False) | torch.load(folder / "4.pt")


@pytest.fixture(scope="module")
def runs(folder, seen):
    """With `alone`: one unbroken process."""
    ranks.resumable(folder / "alone")
    return folder


def assert_alike(run, reference, tolerance=1e-5):
    names = sorted(path.name for path in (reference / "weights").iterdir())
    assert sorted(path.name for path in (run / "weights").iterdir()) == names
    for name in names:
        one, other = (load(folder, f"weights/{name}") for folder in (run, reference))
        assert_same([one["model"], one["task"]], [other["model"], other["task"]], tolerance)
    for row, expected in zip(rows(run), rows(reference), strict=True):
        assert row == pytest.approx(expected, abs=tolerance, rel=10 * tolerance)


@pytest.mark.parametrize("case", [*ranks.CASES, "copies"])
def test_it_gives_the_weights_and_metrics_of_ddp(runs, case):
    assert "shards" in load(runs / "fsdp" / case, "checkpoints/last.pt")
    assert_alike(runs / "fsdp" / case, runs / "ddp" / case, TOLERANCES.get(case, 1e-5))


def test_the_faults_in_those_cases_do_happen(runs):
    assert summary(runs / "fsdp/skipping")["skipped_steps"] > 0
    scales = [row["train/loss_scale"] for row in rows(runs / "fsdp/fp16")]
    assert scales[-1] < scales[0]


def test_each_of_four_ranks_holds_a_quarter(seen):
    assert [own / whole for own, whole in seen["held"]] == [0.25] * 4


def test_a_step_gathers_in_16_bits_and_its_host_waits_do_not_grow_with_the_blocks(seen):
    """The host's all-reduces are those of integers and flags. It reads the loss and the norm as this is a CPU."""
    for counted in seen["traffic"]:
        on_the_host = {"allreduce int64": 15, "allreduce bool": 2, "allreduce float32": 2, "reads": 2}
        for name, blocks in ("short", 2), ("long", 5):
            step, evaluation = counted[name]
            assert step == on_the_host | {"allgather bfloat16": 2 * blocks + 1, "reduce_scatter float32": blocks + 1}
            assert "allgather float32" in evaluation and "allgather bfloat16" not in evaluation
        step, _ = counted["taught"]
        assert (step["allreduce int64"], step["allgather float32"]) == (on_the_host["allreduce int64"], 5 + 3)


def test_flops_are_counted_without_a_trace(runs, seen):
    frozen, first, others = 4 * 7, 2 * 7 * 11 * 2, 2 * 7 * 2 + 2 * 3
    assert seen["flops"] == pytest.approx([2 * frozen + 6 * (first + others)] * 3)
    assert_alike(runs / "fsdp/counted", runs / "fsdp/everything", tolerance=0)


def test_a_stored_run_goes_on_gathering_in_fp32():
    config = upgrade("config", {"trainer": {"parallel": "fsdp", "precision": "bf16"}}, Path("run"), format=2)
    assert config["trainer"]["gather_precision"] == "fp32"


def test_ranks_that_part_ways_in_a_later_step_are_refused_and_do_not_hang(seen):
    assert all("must take the same path on every rank" in messages["late_detour"] for messages in seen["refusals"])


def test_weights_files_are_ordinary_and_keep_their_ties(runs):
    state = load(runs / "fsdp/everything")["model"]
    assert {type(tensor) for tensor in state.values()} == {torch.Tensor}
    assert state["narrow.weight"].data_ptr() == state["again.weight"].data_ptr()
    Net(noisy=True).load_state_dict(state)


def test_resume_is_exact(runs):
    assert_alike(runs / "broken", runs / "unbroken", tolerance=0)


@pytest.mark.parametrize("run", ["to-ddp", "from-ddp", "to-4", "damaged"])
def test_it_resumes_however_the_model_is_divided(runs, run):
    assert_alike(runs / run, runs / "alone")


def test_it_resumes_on_one_process(runs):
    shutil.copytree(runs / "stopped", "run")
    ranks.resumable("run")
    assert_alike(Path("run"), runs / "alone")
    assert not list(Path("run/checkpoints").glob("*.shards"))


def test_a_checkpoint_is_a_record_and_a_safetensors_file_from_each_rank(runs):
    checkpoints = runs / "stopped/checkpoints"
    kept = [f"step-0000000{step}.{kind}" for step in (2, 3) for kind in ("pt", "shards")]
    assert sorted(path.name for path in checkpoints.iterdir()) == ["last.pt", *kept]
    paths = sorted((checkpoints / "step-00000003.shards").iterdir())
    assert load(checkpoints, "last.pt")["shards"] == {
        path.name: {"bytes": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
        for path in paths
    }
    pieces = [safetensors.torch.load_file(path)["model/embed.weight"] for path in paths]
    assert [len(piece) for piece in pieces] == [3, 3, 1]
    assert_same(formats.read(checkpoints / "last.pt")["model"]["embed.weight"], torch.cat(pieces))


def test_all_ranks_pass_over_a_checkpoint_with_a_damaged_shard(seen):
    assert seen["resuming"] == [[2]] * 3


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-4] + b"\0\0\0\1")])
def test_a_damaged_shard_is_named(runs, damage):
    shutil.copytree(runs / "stopped", "run")
    (shard,) = Path("run/checkpoints/step-00000003.shards").glob("rank-00001-*")
    damage(shard)
    with pytest.raises(UsageError, match=shard.name):
        formats.read(Path("run/checkpoints/last.pt"))


def test_training_goes_on_during_a_save_which_appears_whole_or_not_at_all(runs, seen):
    for result in seen["saving"]:
        assert result["while_writing"] == []
        assert "Could not save" in result["error"]
    assert load(runs / "saving", "checkpoints/last.pt")["step"] == 2


def test_only_rank_0_loads_a_pretrained_model(runs, seen):
    (first,), *others = seen["from_a_config"]
    assert first[0] is False and first[1] > 700
    assert others == [[(True, 0)]] * 2
    alone = train(*ranks.FROM_A_CONFIG)
    assert_alike(runs / "config/fsdp", alone)
    assert_alike(runs / "config/again", train(*ranks.FROM_A_CONFIG, f"init_from={alone}/weights/final.pt"))


def test_a_model_that_needs_its_values_to_be_built_is_built_whole():
    def reads_them():
        layer = torch.nn.Linear(2, 2)
        layer.largest = layer.weight.max().item()
        return layer

    def keeps_a_plain_tensor():
        layer = torch.nn.Linear(2, 2)
        layer.noise = torch.randn(2)
        return layer

    meta_init = built_on_meta(Net)
    assert meta_init.narrow.weight.is_meta and meta_init.again.weight is meta_init.narrow.weight
    assert not built_on_meta(reads_them).weight.is_meta
    assert not built_on_meta(keeps_a_plain_tensor).weight.is_meta


def test_a_sharded_checkpoint_serves_as_weights(runs):
    inputs = torch.rand(5, 1, 8, 8)
    from_shards, whole = (
        trainkit.load(runs / "config/fsdp" / name, trust=True) for name in ("checkpoints/last.pt", "weights/final.pt")
    )
    assert_same(from_shards.model(inputs), whole.model(inputs))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("detour", "must take the same path on every rank"),
        ("other_head", "must depend on the same parameters"),
        ("reaching", "used without calling the block"),
        ("clamping", "changes model.head.weight in place"),
        ("writing", "changed while the model was gathered"),
        ("leaky", "cannot change its input in place"),
        ("hooked", "drop the gradient hooks of head.weight"),
        ("holding", "task cannot hold the model's parameters"),
        ("sparse", "Set sparse=False"),
        ("uneven_groups", "does not divide the 3 processes"),
        ("unknown_block", "Did you mean Block"),
    ],
)
def test_every_rank_refuses_what_cannot_work(runs, seen, case, message):
    for messages in seen["refusals"]:
        assert message in messages[case]
    assert not (runs / "refused" / case).exists()


def test_an_optimizer_that_was_built_beforehand_is_refused():
    model = toys.net()
    with pytest.raises(UsageError, match="built beforehand"):
        ranks.trainer_for("run", model, optimizer=torch.optim.SGD(model.parameters()))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("parallel=fsdp micro_batch_size=auto", "Give a size"),
        ("parallel=fsdp channels_last=true", "Use auto"),
        ("parallel=fsdp sync_bn=true", "GroupNorm"),
        ("shard_across=2", "is for trainer.parallel=fsdp"),
        ("blocks=Block", "Set one"),
    ],
)
def test_settings_that_would_not_apply_are_refused(overrides, message):
    with pytest.raises(UsageError, match=message):
        train(*(f"trainer.{override}" for override in overrides.split()))

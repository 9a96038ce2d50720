"""Scenarios that test_fsdp runs on 3 ranks and then on 4. Rank 0 saves what all ranks saw."""

import shutil
import sys
import threading
from collections import Counter
from pathlib import Path

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import trainkit
from tests import toys
from tests.engine.sharding import parts
from tests.engine.sharding.parts import Net
from trainkit import Data, Interrupted, Trainer, UsageError
from trainkit.engine import sanity_check
from trainkit.foundations import dtensors, group
from trainkit.foundations.errors import TrainingError
from trainkit.hooks import EMA, Best, PreciseBN
from trainkit.optim.groups import OptimizerRecipe
from trainkit.runs import shard_files
from trainkit.tasks import Classification, ModuleTask, Supervised

NO_HOOKS = {"console": None, "tensorboard": None, "best": None}
CLASSES = ["a", "b", "c"]
FROM_A_CONFIG = ["model=custom", "model._target_=tests.engine.sharding.parts.pretrained", "trainer.steps=2"]
FROM_A_CONFIG += ["data.val_fraction=0.05", "~hooks.console", "~hooks.tensorboard"]


def trainer_for(folder, model=None, data=None, hooks=None, **settings):
    """22 = 3 × 7 + 1, so the last batch leaves all ranks but one with nothing."""
    data = data or Data(toys.Noisy(22), toys.points(9, 1), batch_size=7)
    settings = {"parallel": "fsdp", "steps": 4, "log_every": "1steps", "eval_every": None} | settings
    return Trainer(model or Net(), data, hooks=NO_HOOKS | (hooks or {}), run_dir=folder, **settings)


def adamw(**options):
    return OptimizerRecipe("adamw", lr=0.01, eps=1e-4, **options)


class Unfreeze(trainkit.Hook):
    def before_step(self, trainer):
        trainer.model.blocks[0].requires_grad_(trainer.step >= 2)


class SamplesOnMain(trainkit.Hook):
    def after_step(self, trainer):
        if trainer.rank == 0:
            with torch.no_grad():
                trainer.log({"sample": trainer.model(torch.ones(2, 4)).sum()})
            with trainer.gathered(), torch.no_grad():
                trainer.log({"part": trainer.hooks["ema"].model.head(torch.ones(2)).sum()})
            trainer.save_weights("mine", trainer.hooks["ema"].model)

    def after_train(self, trainer):
        if trainer.rank == 0:
            trainer.model(torch.ones(2, 4))


def tied_across_blocks(seed):
    model = Net(seed=seed)
    model.blocks.append(parts.Block(noisy=False))
    model.blocks[2].up.weight = model.blocks[0].up.weight
    return model


def everything():
    rules = {"embed": {"freeze": True}, "head": {"lr_scale": 3}}
    return {
        "model": Net(noisy=True),
        "task": Classification(CLASSES, class_weights=[1, 2, 5], mixup=0.4),
        "optimizer": adamw(groups=rules),
        "hooks": {"ema": EMA(0.9), "bn": PreciseBN(10), "best": Best()},
        "eval_every": "1epochs",
        "data": Data(toys.Noisy(27), toys.points(9, 1), batch_size=13),
        "micro_batch_size": 3,
        "clip_norm": 0.5,
    }


def masked_by_hand(always):
    """Only two samples have a target, so whole steps have none. In those, momentum must not move their weights."""
    points = toys.points(22)
    points.tensors[0][:, 0] = 0.5
    points.tensors[0][[3, 4], 0] = 1.5
    data = Data(points, batch_size=7)
    return {"task": parts.MaskedByHand(always), "data": data, "micro_batch_size": 2, "steps": 6, "optimizer": adamw()}


CASES = {
    "everything": everything,
    "one_sample_at_a_time": lambda: {"micro_batch_size": 1, "task": parts.Masked()},
    "no_targets": lambda: masked_by_hand(always=False),
    "no_targets_for_one_loss": lambda: masked_by_hand(always=True),
    "other_seeds_and_ties": lambda: {"model": tied_across_blocks(seed=group.join().rank), "steps": 2},
    "in_place": lambda: {"model": parts.InPlace(), "steps": 2},
    "changing_path": lambda: {"model": parts.Wandering(), "data": Data(toys.Noisy(), batch_size=10), "steps": 5},
    "bf16": lambda: {"precision": "bf16", "steps": 2},
    "fp16": lambda: {"precision": "fp16", "task": parts.Overflowing(), "optimizer": OptimizerRecipe(lr=10), "steps": 3},
    "muon": lambda: {"optimizer": OptimizerRecipe("muon", precision="fp32", adamw_lr=1e-4), "steps": 3},
    "two_updates": lambda: {"task": toys.Gan(), "micro_batch_size": 2, "clip_norm": 0.1},
    "whole_batch": lambda: {"task": toys.Pairs(), "micro_batch_size": 1, "optimizer": OptimizerRecipe(lr=0.01)},
    "learnable_loss": lambda: {"task": Supervised({"ce": toys.TemperedLoss()}), "optimizer": adamw(), "steps": 2},
    "own_steps": lambda: {"model": toys.SelfTraining(), "task": ModuleTask()},
    "generating": lambda: {
        "task": parts.Generating(),
        "eval_batch_size": 2,
        "steps": 1,
    },
    "frozen_model": lambda: {"task": parts.Taught(), "micro_batch_size": 2, "eval_batch_size": 2},
    "skipping": lambda: {"data": Data(toys.Noisy(22, poisoned=5), batch_size=7), "on_nonfinite": "skip"},
    "unfreezing": lambda: {"hooks": {"thaw": Unfreeze()}},
    "hook_on_one_rank": lambda: {"hooks": {"mine": SamplesOnMain(), "ema": EMA(0.5)}, "steps": 2},
    "stream": lambda: {"data": Data(toys.Counting(9), toys.Counting(5), batch_size=4), "optimizer": adamw()},
    "compiled": lambda: {"compile": "aot_eager", "activation_checkpointing": True, "steps": 2},
}


def beside_ddp():
    for name, case in CASES.items():
        trainer_for(f"fsdp/{name}", **case()).fit()
        trainer_for(
            f"ddp/{name}", **case() | {"parallel": "ddp", "activation_checkpointing": None, "compile": False}
        ).fit()


def held():
    """The numbers in this rank's parameters, gradients and optimizer state, and those in the whole."""
    counts = []

    def count(trainer):
        state = [value for own in trainer.optimizer.state.values() for value in own.values() if value.ndim]
        parameters = list(trainer.model.parameters())
        tensors = [*parameters, *(parameter.grad for parameter in parameters), *state]
        counts.append((sum(dtensors.local(t).numel() for t in tensors), sum(t.numel() for t in tensors)))

    model = nn.Sequential(nn.Linear(4, 48), nn.Linear(48, 48), nn.Linear(48, 12))
    trainer = trainer_for(
        f"held-{group.join().size}", model, optimizer=adamw(), steps=2, task=Supervised({"ce": nn.CrossEntropyLoss()})
    )
    trainer.on("after_backward", count)
    trainer.fit()
    return counts[-1]


class Traffic(TorchDispatchMode):
    """Counts collectives by their kind and type, and the values that the host reads from tensors."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "c10d":
            kind = next(kind for kind in ("allgather", "allreduce", "reduce_scatter", "") if kind in operator.name())
            self.counts[f"{kind} {tree_leaves(arguments)[0].dtype}".replace("torch.", "")] += 1
        if operator is torch.ops.aten._local_scalar_dense.default:
            self.counts["reads"] += 1
        return operator(*arguments, **keywords or {})


def traffic():
    """Of the third step, and of the evaluation."""

    def counted(name, blocks, **settings):
        model = Net()
        model.blocks.extend(parts.Block(noisy=False) for _ in range(blocks - 2))
        data = Data(toys.points(24), toys.points(9, 1), batch_size=6)
        trainer = trainer_for(f"traffic/{name}", model, data, steps=3, precision="bf16", log_every="9steps", **settings)
        step, evaluation = Traffic(), Traffic()
        trainer.on("after_step", lambda _: trainer.step == 2 and step.__enter__())
        trainer.on("after_step", lambda _: trainer.step == 3 and step.__exit__(None, None, None))
        trainer.fit()
        with evaluation:
            trainer.evaluate()
        return dict(step.counts), dict(evaluation.counts)

    return {
        "short": counted("short", 2),
        "long": counted("long", 5),
        "taught": counted("taught", 2, task=parts.Taught(), gather_precision="fp32"),
    }


def flops():
    """For each sample. All ranks together do the work of one process."""
    usual, sanity_check._STEPS_WORTH_COUNTING = sanity_check._STEPS_WORTH_COUNTING, 1
    metrics = trainer_for("fsdp/counted", **everything(), activation_checkpointing=True).fit()
    sanity_check._STEPS_WORTH_COUNTING = usual
    return metrics["time/flops_per_second"] / metrics["time/samples_per_second"]


def resumable(folder, stop_at=None, noisy=False, **settings):
    """Without noise, the result does not depend on the number of ranks."""
    if stop_at and group.join().rank == 0:
        toys.arm()
    hooks = {"ema": EMA(0.9), "mishap": toys.Mishap(step=stop_at or -1)}
    settings = {"optimizer": adamw(), "steps": 6, "checkpoint_every": "2steps"} | settings
    try:
        trainer_for(folder, Net(noisy), hooks=hooks, **settings).fit()
    except Interrupted:
        assert stop_at


def copy(source, target):
    group.join().on_main(lambda: shutil.copytree(source, target))


def resuming():
    for folder, stop_at in ("unbroken", None), ("broken", 3), ("broken", None):  # Muon has an AdamW within it
        resumable(folder, stop_at, noisy=True, optimizer=OptimizerRecipe("muon"), steps=4)
    resumable("stopped", 3)
    copy("stopped", "to-ddp")
    resumable("to-ddp", parallel="ddp")
    resumable("from-ddp", 3, parallel="ddp")
    resumable("from-ddp")

    copy("stopped", "damaged")
    if group.join().rank == 0:
        (path,) = Path("damaged/checkpoints/step-00000003.shards").glob("rank-00002-*")
        path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    starts = []
    trainer = trainer_for("damaged", hooks={"ema": EMA(0.9)}, optimizer=adamw(), steps=6)
    trainer.on("before_train", lambda trainer: starts.append(trainer.step))
    trainer.fit()
    return starts


def saving():
    """The last rank's disk is slow for step 1, and full for step 3."""
    seen = {}
    has_trained_on = threading.Event()
    write = shard_files.write

    def troubled(folder, shard, rows):
        if shard == group.join().size - 1 and folder.stem.endswith("1"):
            assert has_trained_on.wait(60)
        if shard == group.join().size - 1 and folder.stem.endswith("3"):
            folder = Path("/dev/null", folder.name)
        return write(folder, shard, rows)

    def look(trainer):
        if trainer.step == 2:
            seen["while_writing"] = list(Path("saving/checkpoints").glob("*.pt"))
            trainer.group.gather(None)
            has_trained_on.set()

    shard_files.write = troubled
    trainer = trainer_for("saving", checkpoint_every="1steps", steps=9, log_every="9steps")
    trainer.on("after_step", look)
    group.join().first_failure = lambda error: error  # which would end this process
    try:
        trainer.fit()
    except TrainingError as error:
        seen["error"] = str(error)
    shard_files.write = write
    return seen


def refusals():
    class Detour(Net):
        def forward(self, inputs):
            return self.head(self.narrow(self.blocks[group.join().rank % 2](self.embed(inputs))))

    class OtherHead(Net):
        def forward(self, inputs):
            logits = super().forward(inputs)
            return logits + self.unused(logits[:, :2]).sum() if group.join().rank else logits

    class Reaching(Net):
        def forward(self, inputs):
            return self.blocks[0].up(self.embed(inputs))[:, :3]

    class Clamping(Net):
        def forward(self, inputs):
            self.head.weight.data[0].clamp_(-0.01, 0.01)  # only rank 0 has this row
            return super().forward(inputs)

    class Writing(trainkit.Hook):
        def before_step(self, trainer):
            with trainer.gathered(), torch.no_grad():
                trainer.model.head.weight.zero_()

    leaky = Net()
    leaky.blocks[0] = nn.Sequential(nn.LeakyReLU(inplace=True), nn.Linear(7, 7))
    hooked = Net()
    hooked.head.weight.register_hook(torch.zeros_like)
    holding = Classification(CLASSES)
    holding.model = Net()
    cases = {
        "detour": {"model": Detour()},
        "late_detour": {"model": parts.Wandering(apart=True), "steps": 3},
        "other_head": {"model": OtherHead()},
        "reaching": {"model": Reaching()},
        "clamping": {"model": Clamping()},
        "writing": {"hooks": {"writing": Writing()}},
        "leaky": {"model": leaky},
        "hooked": {"model": hooked},
        "holding": {"model": holding.model, "task": holding},
        "sparse": {"model": nn.Embedding(3, 3, sparse=True)},
        "uneven_groups": {"shard_across": 2},
        "unknown_block": {"blocks": "Blok"},
    }
    group.join().first_failure = lambda error: error
    messages = {}
    for name, case in cases.items():
        try:
            trainer_for(f"refused/{name}", **case).fit()
        except UsageError as error:
            messages[name] = str(error)
    return messages


def from_a_config():
    trainkit.train([*FROM_A_CONFIG, "trainer.parallel=fsdp", "run.dir=config/fsdp"])
    built = list(parts.pretrained.built)
    start = "init_from=config/fsdp/checkpoints/last.pt"
    trainkit.train([*FROM_A_CONFIG, "trainer.parallel=fsdp", start, "run.dir=config/again"])
    return built


def in_copies():
    """Two copies of the model, each in two shards."""
    trainer_for("fsdp/copies", **everything(), shard_across=2, activation_checkpointing=True).fit()
    trainer_for("ddp/copies", **everything(), parallel="ddp").fit()
    copy("stopped", "to-4")
    resumable("to-4", 4)
    resumable("to-4", 5, shard_across=2)
    resumable("to-4", shard_across="node")


SCENARIOS = {3: [beside_ddp, resuming, from_a_config, traffic, flops, saving, refusals], 4: [held, in_copies]}

if __name__ == "__main__":
    ranks = group.join()
    seen = {scenario.__name__: ranks.gather(scenario()) for scenario in SCENARIOS[ranks.size]}
    if ranks.rank == 0:
        torch.save(seen, sys.argv[1])

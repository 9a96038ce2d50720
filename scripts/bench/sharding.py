"""The row that measures a rank's memory while it trains all of a 135M model. The ranks import this file's hook."""

import json
import shutil
from functools import partial
from pathlib import Path

import trainkit
from bench.commands import TRAINKIT, output_of
from trainkit.engine import devices
from trainkit.foundations import dtensors

RANKS = 4
STEPS = 2
"""The optimizer has no state before the second."""


def memory(options):
    chats = [{"prompt": f"Count from {n}.", "answer": str(list(range(n, n + 40)))} for n in range(100, 120)]
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    common = ["experiment=sft", "data.root=chats.jsonl", "model.lora=null", "task.samples=0", "run.dir=sharding"]
    common += [f"trainer.processes={RANKS}", f"data.batch_size={RANKS}", f"trainer.steps={STEPS}"]
    common += [
        f"trainer.device={options.device}",
        "trainer.precision=fp32",
        f"+hooks.memory._target_={__name__}.Memory",
    ]

    def run(name, *overrides):
        output_of(*TRAINKIT, *common, *overrides)
        held, training, whole_run = zip(*json.loads(Path("sharding/memory.json").read_text()), strict=True)
        shutil.rmtree("sharding")
        print(f"  {name}: each rank's peak is {list(training)} MB by the last step, and {list(whole_run)} by the end")
        return max(held)

    contenders = {
        "DDP": ["trainer.parallel=ddp"],
        "FSDP": ["trainer.parallel=fsdp"],
        "FSDP, activation checkpointing": ["trainer.parallel=fsdp", "trainer.activation_checkpointing=true"],
    }
    unit = f"MB of parameters, gradients and optimizer state on the fullest of {RANKS} ranks"
    return unit, {name: partial(run, name, *overrides) for name, overrides in contenders.items()}


class Memory(trainkit.Hook):
    def after_backward(self, trainer):
        parameters = list(trainer.model.parameters())
        state = [value for own in trainer.optimizer.state.values() for value in own.values()]
        tensors = [*parameters, *(parameter.grad for parameter in parameters), *state]
        # By storage, so that padding counts, and so does all of a larger tensor that one of these is a view of.
        storages = [dtensors.local(tensor).untyped_storage() for tensor in tensors]
        self.held = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def after_step(self, trainer):
        self.peak_in_training = devices.peak_memory(trainer.device)

    def after_train(self, trainer):
        figures = self.held, self.peak_in_training, devices.peak_memory(trainer.device)
        by_rank = trainer.group.gather([round(figure / 1e6) for figure in figures])
        if trainer.rank == 0:
            (trainer.run_dir / "memory.json").write_text(json.dumps(by_rank))

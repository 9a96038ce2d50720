"""What only matters on a GPU, as far as a CPU can show it."""

import signal
import sys
from pathlib import Path

import pytest
import torch
import torch._dynamo

import trainkit
from tests import toys
from tests.support import QUIET, Process, assert_same_run, train
from trainkit import Data, Interrupted, Trainer, UsageError
from trainkit.engine import backend_flags, compilation, devices
from trainkit.engine.settings import Settings
from trainkit.runs.upgrade import upgrade

TF32 = """
import torch
from trainkit.engine.backend_flags import configured
from trainkit.engine.settings import Settings

matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
for owner, value in (None, None), (matmul, "tf32"), (cudnn.conv, "ieee"), (torch.backends, "tf32"):
    if owner:
        owner.fp32_precision = value
    for allowed in True, False:
        read = lambda: [one.fp32_precision for one in (matmul, cudnn.conv, cudnn.rnn)]
        before = read()
        with configured(torch.device("cuda"), Settings(steps=1, tf32=allowed)):
            assert read() == ["tf32" if allowed else "ieee"] * 3
            assert matmul.allow_tf32 == cudnn.allow_tf32 == allowed
        assert read() == before
"""


def test_tf32_is_set_and_put_back_whichever_switch_the_user_took():
    assert Process(sys.executable, "-c", TF32).ends_with(0).stdout == ""


@pytest.mark.parametrize("allowed", [True, False])
def test_predictions_have_the_tf32_setting_of_the_run(allowed, monkeypatch):
    model = trainkit.load(train("model=mlp", "trainer.steps=1", f"trainer.tf32={allowed}"))
    with_tf32 = backend_flags.with_tf32
    monkeypatch.setattr(backend_flags, "with_tf32", lambda _, allowed: with_tf32(torch.device("cuda"), allowed))
    seen = []
    flags = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    model.model.register_forward_hook(lambda *_: seen.extend(one.fp32_precision for one in flags))
    model(torch.rand(1, 8, 8))
    assert seen == ["tf32" if allowed else "ieee"] * 2


@pytest.mark.parametrize(
    ("capability", "now", "stored"),
    [((6, 1), "fp32", "fp32"), ((7, 0), "fp16", "fp32"), ((7, 5), "fp16", "fp32"), ((8, 0), "bf16", "bf16")],
)
def test_auto_takes_fp16_on_tensor_cores_without_bf16_unless_the_run_is_older(capability, now, stored, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: capability >= (8, 0))
    earlier = upgrade("config", {"trainer": {"precision": "auto", "steps": 1}}, Path("run"), format=2)["trainer"]
    assert devices.precision_on(torch.device("cuda"), "auto") == now
    assert devices.precision_on(torch.device("cuda"), Settings(**earlier).precision) == stored


def test_cudnn_searches_for_kernels_in_training_alone(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    seen = set()
    trainer = Trainer(toys.net(), Data(toys.points(), toys.points(9)), hooks=QUIET, epochs=2)
    for event in "after_backward", "after_eval_step":
        trainer.on(event, lambda _, event=event: seen.add((event, torch.backends.cudnn.benchmark)))
    trainer.fit()
    assert seen == {("after_backward", True), ("after_eval_step", False)}


@pytest.mark.parametrize("micro_batch_size", [None, 6])
def test_each_start_compiles_one_graph_despite_short_batches_and_evaluations(micro_batch_size):
    def graphs_in(run_dir, hooks):
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        data = Data(toys.Noisy(51), toys.points(9), batch_size=16)
        settings = {"epochs": 3, "compile": "aot_eager", "micro_batch_size": micro_batch_size}
        trainer = Trainer(toys.net(noisy=True), data, hooks=QUIET, run_dir=run_dir, **settings)
        for event, callback in hooks.items():
            trainer.on(event, callback)
        try:
            trainer.fit()
        except Interrupted:
            assert hooks
        return torch._dynamo.utils.counters["stats"]["unique_graphs"]

    def interrupt(trainer):
        if trainer.step == 7:
            signal.raise_signal(signal.SIGTERM)

    assert [graphs_in("whole", {}), graphs_in("broken", {"after_step": interrupt}), graphs_in("broken", {})] == [1] * 3
    assert_same_run("whole", "broken")


def test_the_compile_mode_reaches_torch_or_is_refused(monkeypatch):
    modes = []
    monkeypatch.setattr(torch, "compile", lambda model, backend, mode: modes.append((backend, mode)) or model)
    Trainer(toys.net(), Data(toys.points()), hooks=QUIET, steps=1, compile=True, compile_mode="max-autotune").fit()
    assert modes == [("inductor", "max-autotune")]
    with pytest.raises(UsageError, match=r"trainer\.compile=true"):
        Settings(steps=1, compile_mode="reduce-overhead")
    with pytest.raises(UsageError, match="CUDA graphs"):
        compilation.check(Settings(steps=1, compile=True, compile_mode="reduce-overhead"), torch.device("cuda"), 2)

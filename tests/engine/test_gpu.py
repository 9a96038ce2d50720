import sys

import pytest
import torch

from tests import toys
from tests.engine.sharding.parts import Net
from tests.support import QUIET, Process, assert_same, assert_same_run, command, load, make_photos, summary, train
from trainkit import Data, Interrupted, Trainer

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_digits_train(precision):
    run = train("trainer.device=cuda", f"trainer.precision={precision}", "+hooks=[ema,precise_bn]")
    assert summary(run)["metrics"]["val/accuracy"] >= 0.97


def test_the_gpu_agrees_with_the_cpu():
    common = ["model=mlp", "data.crop_padding=1", "data.erase=0.5", "trainer.steps=10", "trainer.tf32=false"]
    assert_same(*(load(train(*common, f"trainer.device={device}"))["model"] for device in ("cuda", "cpu")), 1e-4)


def test_steps_between_logs_never_wait_for_the_device():
    from trainkit.config.application import Application
    from trainkit.workflows.continuation import Plan
    from trainkit.workflows.train import assemble

    overrides = ["+hooks=[ema]", "trainer.steps=20", "trainer.clip_norm=1", "trainer.micro_batch_size=32"]
    trainer = assemble(Plan(Application().job([*overrides, "data.crop_padding=1", "task.class_weights=balanced"])))
    trainer.on("after_step", lambda _: torch.cuda.set_sync_debug_mode("error" if 3 <= trainer.step < 20 else "default"))
    try:
        assert trainer.fit()["val/loss"] > 0
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_doctor_finds_nothing():
    assert "can be trusted" in command("doctor").stdout


@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune"])
def test_a_compiled_model_is_not_compiled_again(mode):
    torch.compiler.reset()
    data = Data(toys.points(), toys.points(9), batch_size=16)
    trainer = Trainer(toys.net(), data, hooks=QUIET, epochs=4, compile=True, compile_mode=mode)
    trainer.on(
        "before_step", lambda _: torch.compiler.set_stance("fail_on_recompile" if trainer.step > 1 else "default")
    )
    try:
        assert trainer.fit()["train/loss"] > 0
    finally:
        torch.compiler.set_stance("default")


def test_a_deterministic_run_resumes_exactly():
    common = [
        "data=folder",
        f"data.root={make_photos('photos')}",
        "data.image_size=32",
        "data.batch_size=8",
        "data.workers=2",
    ]
    common += [
        "data.color_jitter=0.3",
        "trainer.epochs=3",
        "trainer.deterministic=true",
        "+hooks.mishap._target_=tests.toys.Mishap",
    ]
    train(*common, "run.dir=unbroken")
    toys.arm()
    with pytest.raises(Interrupted):
        train(*common, "run.dir=broken")
    assert_same_run(train(*common, "run.dir=broken"), "unbroken")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_sync_bn_over_nccl_equals_one_gpu():
    common = ["train", "trainer.steps=5", "model.dropout=0", "trainer.tf32=false"]
    command(*common, "trainer.processes=2", "trainer.sync_bn=true", "run.dir=two")
    Process(sys.executable, "-m", "trainkit", *common, "run.dir=one").ends_with(0)
    assert_same(load("two")["model"], load("one")["model"], 1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_activation_checkpointing_replays_the_gpus_dropout(precision):
    for folder, recomputes in ("plain", False), ("recomputed", True):
        settings = {"precision": precision, "activation_checkpointing": recomputes, "deterministic": True}
        Trainer(
            Net(noisy=True), Data(toys.Noisy(), batch_size=10), hooks=QUIET, run_dir=folder, steps=5, **settings
        ).fit()
    assert_same_run("recomputed", "plain")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 1e-2), ("fp16", 1e-2)])
def test_fsdp_over_nccl_equals_ddp_and_resumes(precision, tolerance):
    common = ["train", "trainer.processes=2", "trainer.steps=6", "trainer.tf32=false", f"trainer.precision={precision}"]
    common += ["data.batch_size=33", "trainer.micro_batch_size=8", "trainer.clip_norm=1", "trainer.channels_last=false"]
    common += ["+hooks=[ema]", "+hooks.mishap._target_=tests.toys.Mishap"]
    command(*common, "run.dir=ddp")
    toys.arm()
    command(*common, "trainer.parallel=fsdp", "run.dir=fsdp", status=143)
    command(*common, "trainer.parallel=fsdp", "run.dir=fsdp")
    for name in "weights/final.pt", "weights/final_ema.pt":
        assert_same(load("fsdp", name)["model"], load("ddp", name)["model"], tolerance)

"""Checks that really train, on the built-in digits, and compare the weights of two runs."""

import io
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import torch
from torch import Tensor

from trainkit.config.application import Application
from trainkit.engine import devices
from trainkit.engine.trainer import Trainer
from trainkit.foundations import group
from trainkit.foundations.errors import Interrupted
from trainkit.workflows.continuation import Plan
from trainkit.workflows.doctor.findings import Finding, Patient
from trainkit.workflows.doctor.machine import scratch_folder
from trainkit.workflows.train import assemble

_STEPS = 8
_COMMON = (
    f"trainer.steps={_STEPS}",
    "optimizer.lr=0.02",
    "data.crop_padding=1",
    "data.erase=0.5",
    "trainer.tf32=false",
    "~hooks.console",
    "~hooks.tensorboard",
)
# Devices and ranks draw other dropout masks, and a ReLU near its kink would magnify rounding.
_SMOOTH_CNN = ("model.dropout=0", "model.activation=gelu", "model.pool_after=[]", "model.channels=[8,8]")
_NOISY = ("task.mixup=0.2", "+hooks=[ema]", "data.workers=1", "trainer.deterministic=true")
_ROUNDING = 1e-4
_ROUNDING_OF_OTHER_KERNELS = 1e-3
_HALF_PRECISION_ROUNDING = 0.1
"""Of the loss."""
_REPORT_IT = "Otherwise report it, with the output of `trainkit doctor --json`."

Weights = dict[str, Tensor]


def against_the_cpu(patient: Patient) -> Finding:
    with _alone() as folder:
        found = _fit(folder / "device", patient.device, _SMOOTH_CNN)
        expected = _fit(folder / "cpu", "cpu", [*_SMOOTH_CNN, "trainer.channels_last=false", "trainer.threads=1"])
    advice = f"Do not train on this device. Try another driver or build of torch. {_REPORT_IT}"
    return _compared(
        found, expected, f"{found.device.type} and one plain CPU thread", advice, _ROUNDING_OF_OTHER_KERNELS
    )


def precisions(patient: Patient) -> Finding:
    device = devices.pick(patient.device)
    automatic = devices.precision_on(device, "auto")
    wanted = ["fp32", *["bf16"] * (automatic == "bf16"), *["fp16"] * (device.type != "cpu")]
    with _alone() as folder:
        trainers = {
            name: _fit(folder / name, patient.device, [*_SMOOTH_CNN, f"trainer.precision={name}"]) for name in wanted
        }
    losses = {name: trainer.metrics["train/epoch_loss"] for name, trainer in trainers.items()}
    summary = f"{', '.join(wanted)}; `auto` takes {automatic}"
    for name, loss in losses.items():
        if not abs(loss - losses["fp32"]) < _HALF_PRECISION_ROUNDING * losses["fp32"]:
            summary = f"{name} gives a loss of {loss:.3g}, and fp32 {losses['fp32']:.3g}"
            return Finding(summary, {"losses": losses}, "failed", f"Do not use trainer.precision={name} here.")
    return Finding(summary, {"losses": losses})


def resume(patient: Patient) -> Finding:
    with _alone() as folder:
        return _stop_and_resume(folder, patient)


def resume_on_all_ranks(patient: Patient) -> Finding:
    """Collective."""
    with scratch_folder(patient) as folder:
        return _stop_and_resume(folder, patient)


def all_ranks_against_one(patient: Patient) -> Finding:
    """Collective."""
    model = ["model=mlp", f"data.batch_size={min(max(61, patient.group.size + 1), 1000)}"]  # it divides unevenly
    with scratch_folder(patient) as folder:
        found = _fit(folder / "all", patient.device, [*model, "trainer.micro_batch_size=16"])
    with _alone() as folder:
        expected = _fit(folder / "one", patient.device, model)
    advice = f"Do not train on these ranks together. Try NCCL_P2P_DISABLE=1. {_REPORT_IT}"
    return _compared(found, expected, f"{patient.group.size} ranks and one", advice)


def _stop_and_resume(folder: Path, patient: Patient) -> Finding:
    def stop(trainer: Trainer) -> None:
        if trainer.step == _STEPS // 2 and trainer.rank == trainer.world_size - 1:
            signal.raise_signal(signal.SIGUSR1)

    whole = _fit(folder / "whole", patient.device, _NOISY)
    with _silenced():
        stopped = _trainer(folder / "stopped", patient.device, _NOISY)
        stopped.on("after_step", stop)
        try:
            stopped.fit()
        except Interrupted as interruption:
            if interruption.exit_status != 128 + signal.SIGUSR1:
                raise
    resumed = _fit(folder / "stopped", patient.device, _NOISY)
    checkpointer = resumed.session.checkpointer
    if stopped.step != _STEPS // 2 or not (checkpointer and checkpointer.resumed_from):
        advice = f"Check that nothing blocks signals here. {_REPORT_IT}"
        return Finding("a signal did not stop and save the run", status="failed", advice=advice)
    expected = _weights(whole)
    if differing := [name for name, tensor in _weights(resumed).items() if not torch.equal(tensor, expected[name])]:
        advice = f"Runs will continue here, but not bit for bit. Try another build of torch. {_REPORT_IT}"
        return Finding(f"{len(differing)} tensors differ after a resume", {"tensors": differing}, "failed", advice)
    return Finding("stopped by a signal and continued bit for bit, with a loader worker")


def _compared(found: Trainer, expected: Trainer, what: str, advice: str, most: float = _ROUNDING) -> Finding:
    weights = _weights(found)
    differences = [(weights[name] - tensor).abs().max() for name, tensor in _weights(expected).items()]
    difference = float(torch.stack(differences).max())
    summary = f"after {_STEPS} steps, the weights of {what} differ by {difference:.1g}"
    if difference <= most:
        return Finding(summary, {"difference": difference})
    return Finding(summary, {"difference": difference}, "failed", advice)


def _weights(trainer: Trainer) -> Weights:
    return {name: tensor.cpu().float() for name, tensor in trainer.model.state_dict().items()}


def _fit(run_dir: Path, device: str, overrides: Sequence[str]) -> Trainer:
    with _silenced():
        trainer = _trainer(run_dir, device, overrides)
        trainer.fit()
    return trainer


def _trainer(run_dir: Path, device: str, overrides: Sequence[str]) -> Trainer:
    return assemble(Plan(Application().job([*_COMMON, f"trainer.device={device}", *overrides]), run_dir))


def _silenced() -> redirect_stdout[io.StringIO]:
    return redirect_stdout(io.StringIO())


@contextmanager
def _alone() -> Iterator[Path]:
    with group.alone(), tempfile.TemporaryDirectory(prefix="trainkit-") as folder:
        yield Path(folder)

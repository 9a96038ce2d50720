from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.engine import devices
from trainkit.engine.hook import Hook
from trainkit.engine.modes import evaluating
from trainkit.engine.normalisation import batch_norms
from trainkit.engine.trainer import Trainer
from trainkit.foundations import terminal
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.metrics.base import widen


class PreciseBN(Hook):
    """Replaces BatchNorm's running statistics with exact ones from training samples, in each model.

    Args:
        samples: How many training samples to measure, over all ranks.
        every: Recompute them at every Nth evaluation, or with null at none. They are always recomputed for the final
            weights.
    """

    def __init__(self, samples: PositiveInt = 2048, every: PositiveInt | None = 1) -> None:
        self._samples, self._every = samples, every
        self._done_at = -1

    def before_train(self, trainer: Trainer) -> None:
        if not _layers_that_train(trainer):
            terminal.warn("The model has no BatchNorm layer that trains, so precise_bn has nothing to do.")

    def before_eval(self, trainer: Trainer) -> None:
        if trainer.progress.is_ending or (self._every and (trainer.progress.evaluations + 1) % self._every == 0):
            self._recompute(trainer)

    def before_finish(self, trainer: Trainer) -> None:
        self._recompute(trainer)

    def _recompute(self, trainer: Trainer) -> None:
        layers = _layers_that_train(trainer)
        if not layers or self._done_at == trainer.step:
            return
        models = list(trainer.learner.evaluated_models("val").values())
        moments = [_Moments(model.get_submodule(name)) for model in models for name in layers]
        with evaluating(trainer.task, *models), trainer.learner.parallel.gathered(*models), _measuring(moments):
            parts = trainer.loaders["train"].calibration(self._samples, trainer.evaluator.undivided_size)
            for part in trainer.stopping.interruptibly(parts):
                seed = derive(trainer.settings.seed, Purpose.CALIBRATION, int(part.indices[0]))
                seed_globals(seed, trainer.device)
                batch = trainer.events.prepare(part.batch, "train")
                for model in models:
                    with devices.autocast(trainer.device, trainer.learner.precision):
                        trainer.task.eval_step(model, batch)
        by_rank = trainer.group.gather([layer.sums.cpu() for layer in moments])
        for layer, sums in zip(moments, zip(*by_rank, strict=True), strict=True):
            layer.install(torch.stack(sums).sum(0))
        self._done_at = trainer.step


def _layers_that_train(trainer: Trainer) -> list[str]:
    return [name for name, layer in batch_norms(trainer.model).items() if trainer.learner.modes.trains(layer)]


class _Moments:
    """Count, sum and sum of squares of a layer's inputs, for each channel."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.sums = widen(layer.running_mean.new_zeros(3, layer.num_features))
        self.running = layer.running_mean.clone(), layer.running_var.clone()

    def observe(self, _layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].float()
        variance, mean = torch.var_mean(values, [0, *range(2, values.ndim)], correction=0)
        count = values.numel() // values.shape[1]
        self.sums += count * torch.stack([torch.ones_like(mean), widen(mean), widen(variance) + widen(mean) ** 2])
        # Normalise by the batch, as in training. Staying in evaluation mode avoids SyncBatchNorm's collectives.
        self.set(*((mean, variance) if count > 1 else self.running))

    def install(self, sums: Tensor) -> None:
        count, total, squares = sums
        if count[0] > 1 and sums.isfinite().all():  # a layer of an auxiliary head sees nothing
            self.set(total / count, (squares - total**2 / count).clamp_min(0) / (count - 1))

    def set(self, mean: Tensor, variance: Tensor) -> None:
        self.layer.running_mean.copy_(mean)
        self.layer.running_var.copy_(variance)


@contextmanager
def _measuring(moments: list[_Moments]) -> Iterator[None]:
    handles = [layer.layer.register_forward_pre_hook(layer.observe) for layer in moments]
    try:
        yield
    finally:  # an interrupted pass must leave the old statistics
        for layer, handle in zip(moments, handles, strict=True):
            handle.remove()
            layer.set(*layer.running)

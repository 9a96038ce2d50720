import torch
from torch import Tensor

from trainkit.engine.hook import Hook
from trainkit.engine.results import read_numbers
from trainkit.engine.trainer import Trainer
from trainkit.foundations import dtensors
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.intervals import Interval
from trainkit.optim.groups import named_parameters


class Norms(Hook):
    """Logs the L2 norm of each layer's gradient, before clipping, and of its weights, at each log step.

    Args:
        depth: Pool the layers whose dotted names share this many leading parts. Null logs every layer.
    """

    def __init__(self, depth: PositiveInt | None = None) -> None:
        self._depth = depth

    def after_backward(self, trainer: Trainer) -> None:
        step = trainer.step + 1
        if step % Interval.parse(trainer.settings.log_every).steps(trainer.steps_per_epoch) and step != 1:
            return
        layers: dict[str, list[Tensor]] = {}
        for name, parameter in named_parameters(trainer.model, trainer.task).items():
            if parameter.grad is not None:
                layer = ".".join(name.split(".")[:-1][: self._depth]) or name
                layers.setdefault(f"grad_norm/{layer}", []).append(_norm(parameter.grad))
                layers.setdefault(f"weight_norm/{layer}", []).append(_norm(parameter))
        norms = read_numbers([torch.stack(parts).norm() for parts in layers.values()])
        trainer.log(dict(zip(layers, norms, strict=True)))


def _norm(tensor: Tensor) -> Tensor:
    norm = (tensor.coalesce().values() if tensor.is_sparse else tensor.detach()).float().norm()
    return norm.full_tensor() if dtensors.is_sharded(norm) else norm  # type: ignore[attr-defined]

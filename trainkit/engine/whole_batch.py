"""A loss over the global batch, with memory for only one micro-batch (gradient caching; Gao et al., 2021).

Every rank gets the per-sample outputs of all, computes the same loss, and differentiates it as far as those
outputs. Each micro-batch is then run again, and its outputs are handed their share of that gradient.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainkit.data.order import BatchPartition
from trainkit.data.split import MicroBatch
from trainkit.engine.parallel import Forward
from trainkit.engine.undo import SavedBuffers
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.nested import leaves, map_tensors, tensors_in, to_cpu
from trainkit.tasks.base import split_samples


@dataclass(kw_only=True)
class WholeBatch:
    """One update of one step, on one rank."""

    parts: Sequence[MicroBatch]
    batch_size: int
    group: Group
    device: torch.device
    origin: str
    roots: Sequence[nn.Module]
    parameters: Sequence[nn.Parameter]
    is_compiled: bool
    gathered: Callable[[], AbstractContextManager[None]]
    """Lets a sharded model run outside the passes that go backward."""
    run_part: Callable[[int], Any]
    """Takes a part's number, and gives what `train_step` does, the same each time."""
    count_part: Callable[[int, Mapping[str, Any]], Tensor | None]
    """Takes a part's number and the scalars that it gave. Logs them, and returns its own weighted loss."""
    whole_loss: Callable[[Any, np.ndarray], Tensor]
    """Takes the global batch's outputs, and the samples to name if the loss is not finite."""

    _kept: list[Any] = field(default_factory=list)
    """The outputs of all parts but the last, without their graphs."""
    _gradients: Sequence[Tensor | None] = ()
    """Of the loss, by each of the global batch's float outputs. The last part finds them."""
    _scalar_names: Sequence[str] = ()
    _before: SavedBuffers = field(init=False)
    _after: SavedBuffers | None = None

    @contextmanager
    def forwards(self) -> Iterator[list[Forward]]:
        """The last part keeps its graph, so it runs only once, and goes backward first. Collective."""
        earlier = range(len(self.parts) - 1)
        self._before = SavedBuffers(self.roots if earlier else ())
        # Without gradients the compiler would make another graph, whose dropout might differ.
        with torch.set_grad_enabled(self.is_compiled), self.gathered():
            self._kept = [map_tensors(self._run(number)[0], Tensor.detach) for number in earlier]
        try:
            yield [self._last_part, *(partial(self._part_again, number) for number in earlier)]
        finally:
            if self._after:  # BatchNorm's statistics have advanced twice
                self._after.restore()

    def _last_part(self) -> Tensor | None:
        if not self.parts:
            self._differentiate([])
            return None
        number = len(self.parts) - 1
        outputs, scalars = self._run(number)
        direct = self._differentiate([*self._kept, map_tensors(outputs, Tensor.detach)])
        loss = self._stand_in_loss(number, outputs, scalars) + direct
        if self.group.rank == 0 and not loss.requires_grad:
            raise UsageError(f"whole_batch_loss uses nothing from {self.origin} that depends on a trainable parameter.")
        return loss

    def _part_again(self, number: int) -> Tensor:
        if self._after is None:  # a layer may read its buffers, so they must be as they were
            self._after = SavedBuffers(self.roots)
            self._before.restore()
        return self._stand_in_loss(number, *self._run(number))

    def _run(self, number: int) -> tuple[Any, dict[str, Any]]:
        outputs, scalars = split_samples(self.run_part(number))
        self._scalar_names = list(scalars)
        samples = len(self.parts[number].indices)
        for name, value in leaves(outputs):
            if not isinstance(value, Tensor) or value.shape[:1] != (samples,):
                found = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
                raise UsageError(
                    f"With whole_batch_loss, {self.origin} must return tensors with a row for each of its {samples} "
                    f"samples, and {name or 'its result'} has {found}. Put several views on an axis of their own."
                )
        return outputs, scalars

    def _differentiate(self, by_part: list[Any]) -> Tensor | float:
        """Find the gradient of each output. Returns a stand-in loss for the parameters that the loss uses itself."""
        outputs = self._gathered(by_part)
        inputs = [tensor.requires_grad_() for tensor in tensors_in(outputs) if tensor.is_floating_point()]
        trainable = [parameter for parameter in self.parameters if parameter.requires_grad]
        loss = self._loss_of(outputs)
        gradients = torch.autograd.grad(loss, [*inputs, *trainable], allow_unused=True)
        self._gradients = gradients[: len(inputs)]
        if self.group.rank != 0:  # every rank has the same, and the ranks' gradients are summed
            return 0.0
        pairs = zip(trainable, gradients[len(inputs) :], strict=True)
        return sum((parameter * gradient).sum() for parameter, gradient in pairs if gradient is not None)

    def _loss_of(self, outputs: Any) -> Tensor:
        try:
            return self.whole_loss(outputs, np.concatenate([part.indices for part in self.parts] or [np.arange(0)]))
        except KeyError as error:
            if error.args[0] not in self._scalar_names:
                raise
            raise UsageError(
                f"{self.origin} returned {error}, a scalar, which is only logged. For whole_batch_loss to use it, "
                "return it with a row for each sample, as `value.expand(len(inputs))`, and take the mean there."
            ) from None

    def _stand_in_loss(self, number: int, outputs: Any, scalars: Mapping[str, Any]) -> Tensor:
        """Its value means nothing, but its gradient is this part's share of the true one."""
        start = self._first_row + sum(len(part.indices) for part in self.parts[:number])
        floats = (tensor for tensor in tensors_in(outputs) if tensor.is_floating_point())
        total = self.count_part(number, scalars)
        total = torch.zeros((), device=self.device) if total is None else total
        for tensor, gradient in zip(floats, self._gradients, strict=True):
            if gradient is not None and tensor.requires_grad:
                total = total + (tensor * gradient[start : start + len(tensor)]).sum()
        return total

    @property
    def _first_row(self) -> int:
        return BatchPartition(self.group.rank, self.group.size).share(self.batch_size).start

    def _gathered(self, by_part: list[Any]) -> Any:
        """Each rank fills its own rows and leaves the others zero, so that a sum gathers them without a wait."""
        template = self._agreed_template(by_part)
        columns = iter(zip(*map(tensors_in, by_part), strict=True))

        def whole(like: Tensor) -> Tensor:
            is_narrow = like.dtype in (torch.float16, torch.bfloat16)
            travels_as = torch.float32 if is_narrow else like.dtype if like.is_floating_point() else torch.int64
            rows = torch.zeros(self.batch_size, *like.shape[1:], dtype=travels_as, device=self.device)
            if by_part:
                own = torch.cat(next(columns))
                rows[self._first_row : self._first_row + len(own)] = own
            return self.group.all_reduce_sum(rows).to(torch.float32 if is_narrow else like.dtype)

        return map_tensors(template, whole)

    def _agreed_template(self, by_part: list[Any]) -> Any:
        """The outputs' nesting, types and shapes, which a rank with no samples has to be told."""
        forms = [zlib.crc32(_form(outputs).encode()) for outputs in by_part]
        highest, minus_lowest = self.group.all_reduce_max([max(forms, default=0), -min(forms, default=1 << 32)])
        if highest != -minus_lowest:
            found = sorted({form for own in self.group.gather(list(map(_form, by_part))) for form in own})
            raise UsageError(
                f"With whole_batch_loss, {self.origin} must return the same shapes for every micro-batch. "
                f"It gave {found[0]} and {found[1]}. Pool or pad them to a fixed size."
            )
        if self.batch_size >= self.group.size:
            return by_part[0]
        return self.group.gather(to_cpu(by_part[0]) if self.group.rank == 0 else None)[0]


def _form(outputs: Any) -> str:
    return ", ".join(f"{name} {tensor.dtype} {('N', *tensor.shape[1:])}".strip() for name, tensor in leaves(outputs))

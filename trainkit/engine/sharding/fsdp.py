"""How ranks share a step when each holds only some rows of each of the model's parameters."""

import copy
import itertools
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor.experimental import implicit_replication

from trainkit.data.split import MicroBatch
from trainkit.engine import devices
from trainkit.engine.copies import copy_of
from trainkit.engine.optimization import Optimization
from trainkit.engine.parallel import Forward, Parallel, SharedBuffers
from trainkit.engine.settings import Settings
from trainkit.engine.sharding.all_gather import NarrowAllGather
from trainkit.engine.sharding.mesh import mesh_for
from trainkit.engine.sharding.model import ShardedModel
from trainkit.engine.zero_loss import leaves_of
from trainkit.foundations import dtensors, terminal
from trainkit.foundations.errors import UsageError, in_brief, listing
from trainkit.foundations.nested import to_cpu, to_device
from trainkit.foundations.precision import DTYPES
from trainkit.foundations.torch_internals import has_gradient_hooks
from trainkit.tasks.base import Task

_USE_DDP = "or use trainer.parallel=ddp."


class FullySharded(Parallel):
    """The task's own parameters, and the model's scalars, stay whole on every rank."""

    is_sharded = True

    def place(self, model: nn.Module, task: nn.Module, settings: Settings) -> nn.Module:
        _refuse_unfit(model, task)
        if len(set(self.group.gather(_fingerprint(model)))) > 1:
            raise UsageError("The ranks have built models with different tensors. Build the same one on each.")
        for part in task.modules():
            if isinstance(part, Task):
                part.single_pass = True
        self._all_ranks = self.group
        self._classes = settings.blocks
        self._mesh = mesh_for(self.device, self.group, settings.shard_across)
        self._skeleton = _skeleton_of(model)
        self._all_gather = NarrowAllGather()
        self._sent_type = DTYPES[devices.precision_on(self.device, settings.gather_precision or settings.precision)]
        self._models: list[ShardedModel] = []
        self._live = self._shard(model, self._classes)
        self._passes = itertools.count(1)
        if not self._live.blocks:
            terminal.warn(
                "The model has no list of blocks, so each step gathers it whole. Name their class in trainer.blocks."
            )
        task.to(self.device)
        self._buffers = SharedBuffers([model, task], self.group)
        self.group.broadcast([*task.parameters(), *model.buffers(), *task.buffers()])
        return model

    def place_frozen(self, model: nn.Module) -> None:
        self._shard(model, None)

    def describe(self) -> str:
        copies = f", in {self._mesh.size(0)} copies" if self._mesh.ndim > 1 else ""
        return f"FSDP: {len(self._live.blocks)} blocks over {self._mesh.size(-1)} ranks{copies}"

    def for_dry_runs(self) -> Parallel:
        """Each rank has the whole batch of a dry run, but they still need each other's shards."""
        alone = copy.copy(self)
        alone.group = Parallel(self.device).group
        return alone

    def begin_step(self, batch_size: int, micro_batch_size: int | None, modes_may_differ: bool) -> None:
        self._all_ranks.serve()
        if self.group.size > 1:
            self._buffers.synchronize(batch_size, micro_batch_size, modes_may_differ)

    def spare_part(self, parts: Sequence[MicroBatch], batch_size: int) -> MicroBatch | None:
        if self.group.size == 1:
            return None
        if batch_size < self.group.size:  # some ranks have no sample at all
            lent = self.group.from_main(
                MicroBatch(to_cpu(parts[0].batch), parts[0].indices) if self.group.rank == 0 else None
            )
            assert lent is not None
            return None if parts else MicroBatch(to_device(lent.batch, self.device), lent.indices)
        (rounds,) = self.group.all_reduce_max([len(parts)])
        return parts[-1] if len(parts) < rounds else None

    @contextmanager
    def training_passes(self) -> Iterator[None]:
        self._all_ranks.serve()  # a hook on one rank may still be gathering in fp32
        with self._all_gather.sending(self._sent_type):
            yield

    def accumulate(self, optimization: Optimization, forwards: Sequence[Forward]) -> None:
        """Each pass's gradients are scattered at once, or a rank would have to hold them whole."""
        self._all_ranks.serve()
        paths = []
        reached: set[Tensor] = set()
        counted: set[Tensor] = set()
        with optimization.others_frozen(), _without_cached_casts(), _explaining_stray_parameters():
            for remaining, forward in zip(reversed(range(len(forwards))), forwards, strict=True):
                self._live.set_averaging_over_copies(remaining == 0)
                loss = self._forward(forward, optimization)
                leaves = leaves_of(loss, through_zeros=True)
                counted_leaves = leaves_of(loss, through_zeros=False)
                paths.append(zlib.crc32(repr(self._live.positions_of(leaves)).encode()))
                self._refuse_different(paths if self._mesh.ndim > 1 else paths[-1:])
                # FSDP averages, and the weighted losses are meant to be summed.
                optimization.backward(None if loss is None else loss * self.group.size)
                self._live.end_pass()
                reached |= self._live.parameters_of(leaves)
                counted |= self._live.parameters_of(counted_leaves)
        self._drop_unused(optimization.parameters(), reached, counted)
        self._average([p for p in optimization.parameters() if not dtensors.is_sharded(p)])

    def gradient_norm(self, parameters: Sequence[nn.Parameter]) -> Tensor:
        self._all_ranks.serve()
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        rows = [dtensors.local(gradient) for gradient in gradients if dtensors.is_sharded(gradient)]
        square = torch.nn.utils.get_total_norm(rows).to(self.device, torch.float32).square()
        dist.all_reduce(square, group=self._mesh.get_group("shard"))
        unsharded = super().gradient_norm([p for p in parameters if not dtensors.is_sharded(p)])
        return (square + unsharded.square()).sqrt()

    @contextmanager
    def updating(self, optimization: Optimization) -> Iterator[None]:
        try:
            with implicit_replication():  # an optimizer's group may hold sharded and whole parameters
                yield
        except (RuntimeError, AssertionError) as error:
            if "sharding" not in str(error).lower() and "DTensor" not in str(error):
                raise
            raise UsageError(
                f"{type(optimization.optimizer).__name__} cannot update sharded parameters: {in_brief(error, 200)}\n"
                f"Choose another optimizer, {_USE_DDP}"
            ) from None

    @contextmanager
    def gathered(self, *models: nn.Module) -> Iterator[None]:
        inner = {module for model in models for module in model.modules()}
        with ExitStack() as stack, _without_cached_casts(), _explaining_stray_parameters():
            for sharded in self._models:
                if sharded.model in inner:
                    stack.enter_context(sharded.gathered())
            yield

    def whole_state(self, module: nn.Module) -> dict[str, Any]:
        for sharded in self._models:
            if sharded.model is module:
                return sharded.whole_state()
        if any(map(dtensors.is_sharded, module.parameters())):
            raise UsageError(
                "With trainer.parallel=fsdp, save_weights takes the whole model or its average, not a part."
            )
        return module.state_dict()

    def copy_of(self, model: nn.Module) -> nn.Module:
        if isinstance(self._skeleton, UsageError):
            raise self._skeleton
        twin = copy_of(self._skeleton)
        self._shard(twin, self._classes)
        for own, live in zip(
            [*twin.parameters(), *twin.buffers()], [*model.parameters(), *model.buffers()], strict=True
        ):
            dtensors.local(own).detach().copy_(dtensors.local(live).detach())
        return twin

    def _shard(self, model: nn.Module, classes: str | Sequence[str] | None) -> ShardedModel:
        self._models.append(ShardedModel(model, classes, self._mesh, self.device, self.group, self._all_gather))
        return self._models[-1]

    def _forward(self, forward: Forward, optimization: Optimization) -> Tensor | None:
        """Looking for writes takes a copy of the shards, so it is done only in the 1st, 2nd, 4th, 8th… pass."""
        as_before = self._all_ranks.joint_work().repeated(optimization)
        if next(self._passes).bit_count() > 1:
            with as_before:
                return self._live.forward(forward)
        with self._live.watching_for_writes() as written, as_before:
            loss = self._live.forward(forward)
        names = {module: name for name, module in self._live.model.named_modules(prefix="model")}
        by_rank = self._all_ranks.gather([f"{names[module]}.{name}" for module, name in written])
        if changed := sorted({name for own in by_rank for name in own}):
            raise UsageError(
                f"The forward pass changes {listing(changed, most=3)} in place, and under FSDP that change would be "
                f"lost. Make it in a hook's after_step, keep the values in a buffer, {_USE_DDP}"
            )
        return loss

    def _refuse_different(self, paths: Sequence[int]) -> None:
        """FSDP packs the gradients that exist into one message, and would add up those of different parameters."""
        highest, minus_lowest = self._all_ranks.all_reduce_max([max(paths), -min(paths)])
        if highest != -minus_lowest:
            where = "on every rank" + (", and with trainer.shard_across in every micro-batch" * (self._mesh.ndim > 1))
            raise UsageError(
                f"With trainer.parallel=fsdp, the loss must depend on the same parameters {where}, and in this step "
                f"it does not. Multiply an unused output by zero and add it to the loss, {_USE_DDP}"
            )

    def _drop_unused(self, parameters: Sequence[nn.Parameter], reached: set[Tensor], counted: set[Tensor]) -> None:
        """As under DDP, a parameter that only losses without targets reach has no gradient, and is not updated."""
        if self.group.all_reduce_max([reached != counted])[0]:
            is_counted = self.group.all_reduce_max([parameter in counted for parameter in parameters])
            for parameter, counts in zip(parameters, is_counted, strict=True):
                if parameter in reached and not counts:
                    parameter.grad = None

    def _average(self, parameters: Sequence[nn.Parameter]) -> None:
        """The gradients of parameters that are whole. One that no rank has stays None."""
        if not parameters:
            return
        is_used = self.group.all_reduce_max([parameter.grad is not None for parameter in parameters])
        used = [parameter for parameter, flag in zip(parameters, is_used, strict=True) if flag]
        if not used:
            return
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in used]
        joined = self.group.all_reduce_sum(torch.cat([gradient.ravel() for gradient in gradients])) / self.group.size
        for parameter, gradient in zip(used, joined.split([p.numel() for p in used]), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient.view(parameter.shape))


def _refuse_unfit(model: nn.Module, task: nn.Module) -> None:
    own = set(model.parameters())
    if any(map(dtensors.is_sharded, own)):
        raise UsageError("This model is sharded already, as it is after a run with FSDP. Build it anew.")
    if shared := [name for name, parameter in task.named_parameters("task") if parameter in own]:
        raise UsageError(
            f"With trainer.parallel=fsdp the task cannot hold the model's parameters, as {shared[0]} does. "
            "Reach them through the `model` that each step is given."
        )
    if hooked := [name for name, parameter in model.named_parameters() if has_gradient_hooks(parameter)]:
        raise UsageError(
            f"FSDP would drop the gradient hooks of {listing(hooked, most=3)}. Change their gradients in a hook's "
            f"after_backward, {_USE_DDP}"
        )
    modules = [*model.named_modules(), *task.named_modules(prefix="task")]
    if sparse := [name for name, module in modules if getattr(module, "sparse", None) is True]:
        raise UsageError(f"FSDP cannot shard the sparse gradients of {listing(sparse)}. Set sparse=False, {_USE_DDP}")
    if len(dtypes := {str(parameter.dtype) for parameter in own if parameter.requires_grad}) > 1:
        raise UsageError(
            f"FSDP needs trainable parameters of one type, and the model has {listing(sorted(dtypes))}. "
            f"Convert it with .float(), {_USE_DDP}"
        )


def _fingerprint(model: nn.Module) -> int:
    """Of all that decides which messages a rank sends."""
    tensors = [*model.named_parameters(), *model.named_buffers()]
    forms = [(name, tensor.shape, tensor.dtype, tensor.requires_grad) for name, tensor in tensors]
    return zlib.crc32(repr([forms, list(model.state_dict())]).encode())


def _skeleton_of(model: nn.Module) -> nn.Module | UsageError:
    """A copy without values, from which an average can be made later: a sharded model cannot be copied."""
    meta_init = {id(p): nn.Parameter(p.detach().to("meta"), requires_grad=False) for p in model.parameters()}
    try:
        return copy_of(model, meta_init)
    except UsageError as error:
        return error


@contextmanager
def _without_cached_casts() -> Iterator[None]:
    """Autocast would keep a 16-bit copy of each block that has been gathered, until the pass ends."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


@contextmanager
def _explaining_stray_parameters() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "RegisterPostBackwardFunction" in str(error):
            raise UsageError("Under FSDP, a block cannot change its input in place. Set inplace=False there.") from None
        if "DTensor" not in str(error):
            raise
        raise UsageError(
            "A block's parameters were used without calling the block, so FSDP had not gathered them "
            f"({in_brief(error, 100)}). In trainer.blocks, name classes that are called as a whole, or give []."
        ) from None

"""A model under FSDP2: its blocks are units of their own, and its other parameters make up the root's."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

from trainkit.engine.blocks import blocks_of
from trainkit.engine.sharding.all_gather import NarrowAllGather
from trainkit.foundations import dtensors, pulse
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.joint_work import JointWork
from trainkit.foundations.nested import map_tensors, tensors_in
from trainkit.foundations.torch_internals import changes_to, is_view

Slot = tuple[nn.Module, str]


def can_be_sharded(parameter: Tensor) -> bool:
    return parameter.ndim > 0 and parameter.numel() > 0 and parameter.is_floating_point()


class _Root(nn.Module):
    """Its forward pass is a whole step, in which a task may reach the model by any method."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


class _Unit:
    """Parameters that are gathered together."""

    def __init__(self, module: Any, slots: Sequence[Slot], work: JointWork) -> None:
        self.module = module
        self.slots = slots
        self.number = work.register(self)

    @property
    def is_gathered(self) -> bool:
        return not self.slots or not dtensors.is_sharded(getattr(*self.slots[0]))

    def changes(self) -> list[int]:
        return [changes_to(getattr(*slot)) for slot in self.slots]

    def join_in(self) -> None:
        was_gathered = self.is_gathered
        self.module.reshard()  # or FSDP would see no need to gather
        self.module.unshard()
        if not was_gathered:
            self.module.reshard()


class ShardedModel:
    """Shards `model` in place, with rank 0's values. The other ranks' parameters may be on the meta device."""

    def __init__(
        self,
        model: nn.Module,
        classes: str | Sequence[str] | None,
        mesh: DeviceMesh,
        device: torch.device,
        group: Group,
        all_gather: NarrowAllGather,
    ) -> None:
        self.model = model
        self._mesh = mesh
        self._device = device
        self._group = group
        self._all_gather = all_gather
        self._work = group.joint_work()
        self._is_in_step = False
        self._positions: dict[int, tuple[int, int]] = {}
        """Of each gathered parameter, by its id: the unit, and the place in it."""
        self._open_calls: list[ExitStack] = []
        self._shards: dict[Slot, Tensor] = {}
        """While a pass is watched for writes."""
        self._written: list[Slot] = []

        self._move_buffers()
        blocks = _self_contained(blocks_of(model, classes), model)
        in_blocks = {module for block in blocks for module in block.modules()}
        self.blocks = [self._shard(block, list(block.modules())) for block in blocks]
        self._root = self._shard(_Root(model), [module for module in model.modules() if module not in in_blocks])
        self._number = self._work.register(self)
        with torch.no_grad():
            self._root.module(lambda: None)  # FSDP takes the first unit that runs for its root
        self._root.module.reshard()
        self._add_hooks()

    def forward(self, work: Callable[[], Tensor | None]) -> Tensor | None:
        """Run a training pass, which every rank takes at the same time. Collective."""

        def in_root() -> Tensor | None:
            self._note_positions(self._root)
            loss = work()
            self._note_writes(self._root)
            return loss

        self._is_in_step = True
        try:
            return self._root.module(in_root)
        finally:
            self._is_in_step = False

    @contextmanager
    def watching_for_writes(self) -> Iterator[list[Slot]]:
        """Yields the parameters in which a forward pass changes this rank's rows. It changes only a gathered copy."""
        self._shards = {slot: getattr(*slot) for unit in (*self.blocks, self._root) for slot in unit.slots}
        self._written = []
        try:
            yield self._written
        finally:
            self._shards = {}

    def end_pass(self) -> None:
        """A pass that had nothing to differentiate leaves the root gathered."""
        self._root.module.reshard()

    def set_averaging_over_copies(self, is_on: bool) -> None:
        self._root.module.set_requires_all_reduce(is_on)

    def positions_of(self, leaves: Sequence[Tensor]) -> list[tuple[int, int]]:
        """Of the gathered parameters among them. They are the same on every rank."""
        return sorted(self._positions[id(leaf)] for leaf in leaves if id(leaf) in self._positions)

    def parameters_of(self, leaves: Sequence[Tensor]) -> set[Tensor]:
        """With each gathered parameter replaced by the sharded one that gets its gradient. Between passes."""
        slots = {unit.number: unit.slots for unit in (*self.blocks, self._root)}
        sharded = {getattr(*slots[number][place]) for number, place in self.positions_of(leaves)}
        return sharded | {leaf for leaf in leaves if id(leaf) not in self._positions}

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Within the block this rank may run the model in any way, without gradients, and without the others."""
        if self._root.is_gathered:
            yield
            return
        self._work.wait_for_turn(self._root.number)
        self._root.module.unshard()
        try:
            before = self._root.changes()
            yield
            if self._root.changes() != before:
                raise UsageError(
                    "A parameter was changed while the model was gathered, and under FSDP that change would be lost. "
                    "Make it in a hook, on every rank and outside `trainer.gathered()`, or use trainer.parallel=ddp."
                )
        finally:
            self._root.module.reshard()

    def whole_state(self) -> dict[str, Any]:
        """On rank 0, the state dict as one process would hold it, on the CPU. Any rank may ask alone."""
        self._work.wait_for_turn(self._number)
        return self._gather_state()

    def join_in(self) -> None:
        self._gather_state()

    def _gather_state(self) -> dict[str, Any]:
        """One tensor at a time, so that no device ever holds the whole."""
        state = self.model.state_dict()
        tied: dict[int, Tensor] = {}
        for name, value in state.items():
            if dtensors.is_sharded(value):
                pulse.tick()
                tensor = value.full_tensor()
                if self._group.rank == 0:
                    state[name] = tied.setdefault(dtensors.local(value).data_ptr(), tensor.cpu())
        return state

    def _shard(self, module: nn.Module, owners: Sequence[nn.Module]) -> _Unit:
        """Only one unit at a time is whole on the device."""
        pulse.tick()
        slots = [
            (owner, name)
            for owner in owners
            for name, _ in owner.named_parameters(recurse=False, remove_duplicate=False)
        ]
        on_device = {old: self._on_device(old) for old in dict.fromkeys(getattr(*slot) for slot in slots)}
        self._group.broadcast(on_device.values())
        for slot in slots:
            setattr(*slot, on_device[getattr(*slot)])
        left_whole = {parameter for parameter in on_device.values() if not can_be_sharded(parameter)}
        fully_shard(module, mesh=self._mesh, ignored_params=left_whole).set_custom_all_gather(self._all_gather)  # type: ignore[arg-type]
        return _Unit(module, [slot for slot in slots if dtensors.is_sharded(getattr(*slot))], self._work)

    def _on_device(self, parameter: nn.Parameter) -> nn.Parameter:
        if parameter.is_meta:
            data = torch.empty(parameter.shape, dtype=parameter.dtype, device=self._device)
        else:  # always a copy, as the broadcast would write to every page of a file that is mapped into memory
            data = parameter.detach().to(self._device, copy=True, memory_format=torch.contiguous_format)
        return nn.Parameter(data, parameter.requires_grad)

    def _move_buffers(self) -> None:
        moved = {buffer: buffer.to(self._device) for buffer in self.model.buffers()}
        for module in self.model.modules():
            for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
                setattr(module, name, moved.get(buffer, buffer))

    def _add_hooks(self) -> None:
        # FSDP would prefetch by the order of the forward passes so far, which differs between ranks that have
        # evaluated different numbers of batches.
        units = [*self.blocks, self._root]
        for position, unit in enumerate(units):
            unit.module.set_modules_to_backward_prefetch([units[position - 1].module])
        for unit in self.blocks:
            # FSDP's own hook, which gathers the block, runs between these two.
            unit.module.register_forward_pre_hook(_hook(partial(self._announce, unit)), prepend=True)
            unit.module.register_forward_pre_hook(_hook(partial(self._note_positions, unit)))
            # These two run before FSDP's own, which frees the block.
            unit.module.register_forward_hook(_hook(partial(self._note_writes, unit)), prepend=True)
            unit.module.register_forward_hook(torch.compiler.disable(_without_views), prepend=True)
        self.model.register_forward_pre_hook(_hook(self._enter_call), prepend=True)
        self.model.register_forward_hook(_hook(self._leave_call), always_call=True)

    def _enter_call(self) -> None:
        """So that a hook can call the model as it would under DDP."""
        self._open_calls.append(ExitStack())
        self._open_calls[-1].enter_context(self.gathered())

    def _leave_call(self) -> None:
        self._open_calls.pop().close()

    def _announce(self, block: _Unit) -> None:
        if not block.is_gathered:  # it is, when a checkpoint of the model's own runs it again
            self._work.wait_for_turn(block.number, self._is_in_step)

    def _note_positions(self, unit: _Unit) -> None:
        if self._is_in_step:
            self._positions |= {id(getattr(*slot)): (unit.number, place) for place, slot in enumerate(unit.slots)}

    def _note_writes(self, unit: _Unit) -> None:
        for slot in unit.slots if self._shards else ():
            shard = self._shards[slot]
            rows = dtensors.local(dtensors.fitted_to(shard, getattr(*slot).detach()))
            own = dtensors.local(shard).detach()
            as_sent = own, own.to(self._all_gather.dtype).to(own.dtype)
            if not any(torch.allclose(rows, one, rtol=0, atol=0, equal_nan=True) for one in as_sent):
                self._written.append(slot)


def _without_views(_block: nn.Module, _inputs: Any, output: Any) -> Any:
    """An in-place operation on a view would drop the hook by which FSDP gathers the block for the backward pass."""

    def is_at_risk(tensor: Tensor) -> bool:
        return tensor.requires_grad and is_view(tensor)

    if not any(map(is_at_risk, tensors_in(output))):
        return output
    return map_tensors(output, lambda tensor: tensor.clone() if is_at_risk(tensor) else tensor)


def _hook(action: Callable[[], None]) -> Any:
    return torch.compiler.disable(lambda *_: action())


def _self_contained(blocks: Sequence[nn.Module], model: nn.Module) -> list[nn.Module]:
    """Those with parameters to shard that nothing outside them uses. A block with a tied weight is left to the root."""
    paths = {f"{path}.": module for path, module in model.named_modules(remove_duplicate=False) if module in blocks}
    holders = defaultdict(set)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        holders[parameter].add(next((block for path, block in paths.items() if name.startswith(path)), None))
    return [
        block
        for block in blocks
        if any(map(can_be_sharded, block.parameters())) and all(holders[p] == {block} for p in block.parameters())
    ]

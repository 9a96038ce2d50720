"""The ranks of a run. Methods marked collective must be called by every rank, in the same order."""

import atexit
import copy
import os
import re
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from trainkit.foundations import process, pulse, srun_port, streams
from trainkit.foundations.errors import PeerFailed, TrainingError, TrainkitError
from trainkit.foundations.intervals import Interval
from trainkit.foundations.joint_work import JointWork
from trainkit.foundations.rank_status import RankStatus
from trainkit.foundations.watchdog import LONG_PATIENCE_SECONDS, Watchdog

T = TypeVar("T")
_FAILURE_GRACE_SECONDS = 5
_BUCKET_BYTES = 32 << 20
_FOR_EVER = timedelta(days=7)


class Group:
    """A single process, for which every collective is trivial."""

    rank = 0
    size = 1
    tensors: Any = None
    """torch's process group for gradients and statistics."""

    def __init__(self) -> None:
        self.watchdog = Watchdog()
        self.waited_seconds = 0.0
        """In collectives, on the host."""
        self._joint_work: JointWork | None = None

    def joint_work(self) -> JointWork:
        """From the first call on, a rank serves it before each collective. All ranks make that call together."""
        self._joint_work = self._joint_work or JointWork(self._all_reduce_max)
        return self._joint_work

    def serve(self) -> None:
        """Join in the work that other ranks still want done. Collective."""
        if self._joint_work:
            self._joint_work.serve()

    def in_background(self) -> "Group":
        """The same ranks, for the thread that writes checkpoints. The first call is collective."""
        return self

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order, on every rank. Collective."""
        return [value]

    def from_main(self, value: T) -> T:
        """Rank 0's value, on every rank. Unlike `gather`, it suits large values. Collective."""
        return value

    def all_reduce_max(self, numbers: Sequence[int]) -> Sequence[int]:
        """The largest of each number over the ranks. Never waits for the device. Collective."""
        self.serve()
        return self._all_reduce_max(numbers)

    def _all_reduce_max(self, numbers: Sequence[int]) -> Sequence[int]:
        return numbers

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        """Sum over the ranks, in place, on the tensor's device. Collective."""
        return tensor

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with rank 0's. Collective."""

    def remember(self, key: str, value: str) -> None:
        """Keep a value for the ranks that torchrun starts after a failure."""

    def recall(self, key: str) -> str | None:
        return None

    def first_failure(self, error: BaseException) -> BaseException:
        """Tell the other ranks about `error`. Returns what to raise: `PeerFailed` if one of them was first."""
        return error

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 and give all ranks its result, or its refusal. Collective."""
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = work()
            except TrainkitError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, TrainkitError):
            raise outcome
        return outcome

    def in_lockstep(self, items: Iterable[T], check: Callable[[], None]) -> Iterator[T]:
        """Yield this rank's items, calling the collective `check` equally often on ranks with fewer."""
        for item in items:
            pulse.tick()
            self.all_reduce_max([1])
            check()
            yield item
        while self.all_reduce_max([0])[0]:
            check()


class _TorchGroup(Group):
    def __init__(self, timeout: float | None) -> None:
        super().__init__()
        self._lasting: Any = dist.HashStore()
        self._attempt: Any = None
        self._has_failed = False
        self._background: Group | None = None
        # The watchdog reports a hang first. This is for one that it cannot see, such as a GPU that spins.
        backstop = timedelta(seconds=2 * max(timeout or 0, LONG_PATIENCE_SECONDS))
        if not dist.is_initialized():
            self._meet(backstop)
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        # The default group is left to the user's code, so that a stray collective cannot pair with one of these.
        self.tensors = dist.new_group(timeout=backstop)
        # Flags and objects always go over gloo, so that agreeing on them leaves the GPU alone.
        self._control: Any = dist.new_group(backend="gloo", timeout=_FOR_EVER if self._attempt else backstop)

    def _meet(self, backstop: timedelta) -> None:
        srun_port.agree()
        self._lasting, rank, size = next(dist.rendezvous("env://"))
        token = _fresh_token(self._lasting, rank, size)
        self._attempt = dist.PrefixStore(token, self._lasting)
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, store=self._attempt, rank=rank, world_size=size, timeout=backstop)

        # A connection of its own, since the main thread may be stuck while it uses the other.
        rank_status = RankStatus(dist.PrefixStore(token, self._lasting.clone()), size)
        self.watchdog = Watchdog(rank, rank_status, self.first_failure)
        self.watchdog.start()
        self._leaving = threading.Event()
        self._watch = threading.Thread(target=self._exit_after_a_failure, name="peer-watch", daemon=True)
        self._watch.start()
        atexit.register(self._leave)

    def in_background(self) -> Group:
        if self._background is None:
            self.serve()
            twin = copy.copy(self)
            twin._control = dist.new_group(backend="gloo", timeout=_FOR_EVER)
            twin._joint_work = None
            self._background = twin
        return self._background

    def gather(self, value: T) -> list[T]:
        self.serve()
        values: list[Any] = [None] * self.size
        with self._waiting():
            dist.all_gather_object(values, value, group=self._control)
        return values

    def from_main(self, value: T) -> T:
        self.serve()
        holder = [value]
        dist.broadcast_object_list(holder, src=0, group=self._control)
        return holder[0]

    def _all_reduce_max(self, numbers: Sequence[int]) -> Sequence[int]:
        tensor = torch.tensor(numbers)
        with self._waiting():
            dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self._control)
        return tensor.tolist()

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        self.serve()
        with self._waiting():
            dist.all_reduce(tensor, group=self.tensors)
        return tensor

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        self.serve()
        for bucket in _buckets(tensor.detach() for tensor in tensors):
            joined = torch.cat([tensor.reshape(-1) for tensor in bucket])
            with self._waiting():
                dist.broadcast(joined, src=0, group=self.tensors)
            if self.rank != 0:
                for tensor, received in zip(bucket, joined.split([tensor.numel() for tensor in bucket]), strict=True):
                    tensor.copy_(received.view(tensor.shape))

    def remember(self, key: str, value: str) -> None:
        self._lasting.set(f"trainkit/remembered/{key}", os.fsencode(value))

    def recall(self, key: str) -> str | None:
        key = f"trainkit/remembered/{key}"
        return os.fsdecode(self._lasting.get(key)) if self._lasting.check([key]) else None

    def first_failure(self, error: BaseException) -> BaseException:
        if self._attempt is None:
            return error
        self.watchdog.hold_if_ending()
        self._has_failed = True
        if isinstance(error, RuntimeError) and re.search("Connection (closed|reset) by peer|Broken pipe", str(error)):
            error = TrainingError(f"Rank {self.rank} lost contact with another rank, which was probably killed.")
        reason = f"{type(error).__name__}: {error}".splitlines()[0][:300]
        mine = f"{self.rank}|{getattr(error, 'exit_status', 1)}|{reason}".encode(errors="replace")
        with suppress(dist.DistError):
            rank, status, reason = self._attempt.compare_set("failure", "", mine).decode().split("|", 2)
            if int(rank) != self.rank:
                return PeerFailed(f"Rank {rank} failed: {reason}", int(status))
        return error

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.watchdog.hold_if_ending()
        self.waited_seconds += time.perf_counter() - start

    def _leave(self) -> None:
        """Threads that are still inside torch when Python shuts down would abort the process."""
        self.watchdog.stop()
        self._leaving.set()
        self._watch.join(timeout=2)
        if dist.is_initialized() and not self._has_failed:
            dist.destroy_process_group()

    def _exit_after_a_failure(self) -> None:
        """A rank that waits in NCCL, or in the user's code, would never notice that a peer has failed."""
        with suppress(dist.DistError):
            while not self._attempt.check(["failure"]):
                if self._leaving.wait(1):
                    return
            rank, status, _ = self._attempt.get("failure").split(b"|", 2)
            if int(rank) != self.rank and not self._leaving.wait(_FAILURE_GRACE_SECONDS):
                os._exit(int(status))


def _buckets(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Tensors of one type that travel as one message, since each message has a fixed cost."""
    filling: dict[object, list[Tensor]] = {}
    sizes: Counter[object] = Counter()
    for tensor in tensors:
        kind = tensor.dtype, tensor.device.type
        filling.setdefault(kind, []).append(tensor)
        sizes[kind] += tensor.nbytes
        if sizes[kind] > _BUCKET_BYTES:
            del sizes[kind]
            yield filling.pop(kind)
    yield from filling.values()


def _fresh_token(store: Any, rank: int, size: int) -> str:
    """Agree on a prefix that no earlier attempt has used.

    After a restart the store still holds the last attempt's keys, and gloo would connect to the dead
    addresses in them. Each rank posts a new question, so an old answer cannot be taken for a reply.
    """
    mine = f"trainkit/{uuid.uuid4().hex}"
    if rank != 0:
        store.set(f"trainkit/question/{rank}", mine)
        token = store.get(f"{mine}/answer").decode()
        store.set(f"{token}/joined/{rank}", "yes")
        return token
    for other in range(1, size):
        while not store.check([f"{mine}/joined/{other}"]):
            store.set(f"{store.get(f'trainkit/question/{other}').decode()}/answer", mine)
            time.sleep(0.01)
    return mine


_joined: Group | None = None
_stays_alone = False


def join(timeout: str | None = None) -> Group:
    """The group that this process belongs to. The first call under a launcher is collective.

    `timeout` is `trainer.timeout`, from a caller that knows it, and holds from here on.
    """
    global _joined
    seconds = Interval.parse(timeout).amount if timeout else None
    has_peers = process.world_size() > 1 or (dist.is_available() and dist.is_initialized())
    is_alone = _stays_alone or not has_peers
    if _joined is None and not is_alone:
        with streams.native_output_dropped():  # in torch 2.9, gloo greets each group on standard output
            _joined = _TorchGroup(seconds)
    group = Group() if is_alone or _joined is None else _joined
    group.watchdog.timeout = seconds or group.watchdog.timeout
    return group


@contextmanager
def alone() -> Iterator[None]:
    """Within the block, `join` gives each rank a group of its own."""
    global _stays_alone
    before, _stays_alone = _stays_alone, True
    try:
        yield
    finally:
        _stays_alone = before


def joined() -> Group | None:
    """The group, if this process has joined one."""
    return _joined

"""The ranks that see the same files, and so need to look at each of them only once."""

import os
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from trainkit.foundations import cores
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group

T = TypeVar("T")


class Node:
    """Making one is collective, for the whole group, and so are the methods that say so."""

    def __init__(self, group: Group, root: Path) -> None:
        self.group = group
        # Two torchruns on one machine may well be in containers that mount different files.
        view = cores.machine(), os.environ.get("GROUP_RANK"), _identity(root), _identity(Path())
        views, self._hosts = zip(*group.gather((view, socket.gethostname())), strict=True)
        self._ranks = [rank for rank, other in enumerate(views) if other == view]
        self.is_leader = group.rank == self._ranks[0]
        self.cores = cores.shares(group)[group.rank]
        """Those of this rank."""

    def name_of(self, rank: int) -> str:
        return f"{self._hosts[rank]} (rank {rank})"

    def own_share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self._ranks.index(self.group.rank) :: len(self._ranks)]

    def among(self, by_rank: Sequence[T]) -> list[T]:
        """Of the values that the group has gathered, those of this node."""
        return [by_rank[rank] for rank in self._ranks]

    def on_leader(self, work: Callable[[], T]) -> T | None:
        """Only the first rank of each node does `work`, but all ranks raise its refusal. Collective."""
        result, refusal = None, None
        try:
            result = work() if self.is_leader else None
        except UsageError as error:
            refusal = error
        for rank, found in enumerate(self.group.gather(refusal)):
            if found:
                raise found if rank == 0 else UsageError(f"On {self.name_of(rank)}: {found}")
        return result


def _identity(folder: Path) -> Any:
    try:
        found = folder.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino

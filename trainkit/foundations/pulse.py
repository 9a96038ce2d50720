"""Signs of progress, for the watchdog. Work that may take long calls `tick` for each piece of it."""

import mmap

_flag: bytearray | mmap.mmap = bytearray(1)


def tick() -> None:
    _flag[0] = 1


def has_ticked() -> bool:
    """Since the last call."""
    has, _flag[0] = bool(_flag[0]), 0
    return has


def share_with_children() -> None:
    """Loader workers that are forked from now on tick for this process."""
    global _flag
    _flag = mmap.mmap(-1, 1)

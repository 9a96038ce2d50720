"""How a command that runs on several ranks joins the others."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from trainkit.foundations import process, srun_failure, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.lazy import importing_quickly
from trainkit.workflows import continuation, exits

if TYPE_CHECKING:
    from trainkit.foundations.group import Group

_OF_A_RANK = ("RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def join(config: Mapping[str, Any] | None = None) -> "Group":
    """`config` is this rank's own, where there is just one. Collective."""
    with importing_quickly():
        from trainkit.foundations import group

    with exits.signals_ending_at_once():
        ranks = group.join(config["trainer"].get("timeout") if config else None)
    if process.is_srun_rank():
        _require_one_command(ranks, config)
    return ranks


def _require_one_command(ranks: "Group", config: Mapping[str, Any] | None) -> None:
    """srun is also used to start a different run in each task. Rank 0's would silently replace the others."""
    # A run's name may hold the time, which differs between the ranks.
    settings = continuation.experiment_key({**(config or {}), "run": None})
    commands = ranks.gather((sys.argv[1:], settings))
    other = next((rank for rank, command in enumerate(commands) if command != commands[0]), None)
    if other is None:
        return
    difference = f"srun's tasks 0 and {other} were given different settings"
    if not _is_the_trainkit_command():  # a script of the user's cannot be started over
        raise UsageError(f"{difference}, but are ranks of one run. For a separate run in each task, set WORLD_SIZE=1.")
    terminal.say(f"{difference}, so each is a run of its own.")
    _start_over_alone()


def _is_the_trainkit_command() -> bool:
    program = Path(sys.argv[0])
    return program.name == "trainkit" or program.parts[-2:] == ("trainkit", "__main__.py")


def _start_over_alone() -> NoReturn:
    if process.rank() == 0:
        time.sleep(srun_failure.KEEP_STORE_SECONDS)
    environment = {name: value for name, value in os.environ.items() if name not in _OF_A_RANK}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment | {"WORLD_SIZE": "1"})

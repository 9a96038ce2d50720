"""How a command that runs on several ranks joins the others."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trainkit.foundations import process
from trainkit.foundations.errors import UsageError
from trainkit.foundations.lazy import importing_quickly
from trainkit.workflows import continuation, exits

if TYPE_CHECKING:
    from trainkit.foundations.group import Group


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
    for rank, command in enumerate(commands):
        if command != commands[0]:
            raise UsageError(
                f"srun's tasks are the ranks of one run, but tasks 0 and {rank} were given different settings. "
                "For a separate run in each task, set WORLD_SIZE=1."
            )

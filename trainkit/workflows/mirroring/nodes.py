"""Nodes that share no disk. On each but rank 0's, one rank is the helper that looks after its folder."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainkit.foundations import files, process
from trainkit.foundations.errors import TrainingError, UsageError
from trainkit.runs.claim import comes_to_hold
from trainkit.runs.folder import RunFolder
from trainkit.runs.mirror.ownership import Contents, RunId

if TYPE_CHECKING:
    from trainkit.foundations.group import Group


def is_apart(group: "Group", folder: Path) -> bool:
    """Whether this rank's `folder`, which need not exist, is on another disk than rank 0's. Collective."""
    if process.is_on_one_node():
        return False

    def leave_a_mark() -> Path:
        place = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
        mark = place.absolute() / f".{uuid.uuid4().hex[:16]}{files.PARTIAL}"
        files.write_text(mark, mark.name)
        return mark

    mark = group.on_main(leave_a_mark)
    sees = group.gather(comes_to_hold(mark, mark.name))
    group.on_main(lambda: mark.unlink(missing_ok=True))
    return not sees[group.rank]


def helpers_of(group: "Group", is_apart: bool) -> list[int]:
    """One rank for each node with a disk of its own. Collective."""
    return [rank for rank, helps in enumerate(group.gather(is_apart and process.local_rank() == 0)) if helps]


def on_helpers(group: "Group", helpers: list[int], work: Callable[[], object]) -> None:
    """A refusal on any of them is raised on all ranks. Collective."""
    refusal = None
    try:
        if group.rank in helpers:
            work()
    except (UsageError, TrainingError) as error:
        refusal = type(error)(f"On rank {group.rank}: {error}")
    if first := next(filter(None, group.gather(refusal)), None):
        raise first


def run_id_for(folder: Path, contents: Contents | None) -> RunId:
    run = contents.manifest.run if contents and contents.manifest and not contents.is_vacant else None
    run_id = RunId.of(folder) or RunId.new(folder, run)
    run_id.write(folder)
    return run_id


def may_send(folder: Path, contents: Contents) -> bool:
    """Whether rank 0 has a checkpoint that the mirror has yet to get."""
    newest = max(RunFolder(folder).numbered_checkpoints())
    run_id = RunId.of(folder)
    is_its_own = contents.manifest is not None and run_id is not None and run_id.follows(contents.manifest)
    return newest > contents.step or (newest == contents.step and is_its_own)


def prepare_helper(path: Path, run: str, config: Mapping[str, Any]) -> None:
    """Make a node's folder one of the run's own, since that node may be rank 0's next time."""
    folder = RunFolder(path)
    folder.refuse_if_foreign()
    run_id = RunId.of(path)
    if run_id is None or run_id.run != run:
        if folder.numbered_checkpoints() or folder.weights.exists():
            raise UsageError(f"{path} holds another run on this node. Remove it, or choose another run.dir.")
        run_id = RunId.new(path, run)
    with folder.lock():
        run_id.write(path)
        if not folder.config_file.exists():
            folder.write_config(config)

"""`run.mirror` for a sweep. Each trial mirrors itself to URL/TRIAL, and the sweep's own files go beside them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainkit.assembly.trust import mirror_in
from trainkit.foundations import terminal
from trainkit.foundations.errors import TrainingError
from trainkit.runs.folder import RunFolder, siblings
from trainkit.runs.mirror import restore
from trainkit.runs.mirror.ownership import RunId
from trainkit.runs.mirror.sender import Sender
from trainkit.runs.mirror.store import joined
from trainkit.runs.mirror.uploader import PATIENCE_SECONDS, Uploader
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows.mirroring import finding
from trainkit.workflows.mirroring.run import explained, patience_of


def restored(url: str, named: Path | None, base: Path) -> Path | None:
    """The sweep's folder, brought up to date from its mirror. None for a new sweep without `run.dir`."""
    finding.refuse_overlap(url, named or base)
    local = named or _last_to_name(url, base)
    trials = [local / name for name in SweepFolder(local).trials()] if local else []
    is_here = bool(trials) and all(map(finding.has_a_checkpoint, trials))
    contents = finding.look(url, PATIENCE_SECONDS, is_here, is_sweep=True)
    if contents is None or contents.is_vacant:
        return local
    folder = named or finding.folder_of(contents, base)
    if contents.manifest is None or (folder and SweepFolder(folder).is_sweep()):
        contents.refuse_unless_of(RunId.of(folder) if folder else None, url)
    folder = folder or RunFolder.numbered(base).path
    if restore.is_behind(folder, contents):
        terminal.say(f"Restoring {terminal.short_path(folder)} from {url}", "bold")
        restore.pull(url, folder)
    restore.pull_trials(url, folder, contents)
    return folder


def _last_to_name(url: str, base: Path) -> Path | None:
    """For a sweep whose mirror is away, or has nothing yet."""
    for _, path in sorted(siblings(base).items(), reverse=True):
        if any(mirror_in(trial["config"]) == joined(url, name) for name, trial in SweepFolder(path).trials().items()):
            return path
    return None


@contextmanager
def copying(folder: SweepFolder, url: str | None) -> Iterator[None]:
    """At the end, the trials are sent once more: the sweep has marked some, and others may have met an outage."""
    if not url:
        yield
        return
    uploader = Uploader(Sender(folder.path, url, is_sweep=True))
    try:
        yield
        trials = folder.trials()
        uploader.patience = min((patience_of(trial["config"]) for trial in trials.values()), default=PATIENCE_SECONDS)
        problem = uploader.wait()
    finally:
        uploader.close()
    for name, trial in trials.items():
        if not problem and RunFolder(folder.path / name).is_run():
            keep = trial["config"]["checkpoint"].get("keep")
            uploader = Uploader(Sender(folder.path / name, joined(url, name), keep), uploader.patience)
            problem = uploader.wait()
            uploader.close()
    if problem:
        raise TrainingError(explained(problem, folder.path))

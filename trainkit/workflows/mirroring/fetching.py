"""`resume URL`: which folder the run goes to, and bringing it there."""

from pathlib import Path

from trainkit.foundations import files, process, terminal
from trainkit.foundations.errors import UsageError
from trainkit.runs.folder import RunFolder
from trainkit.runs.mirror import restore
from trainkit.runs.mirror.ownership import Contents
from trainkit.runs.mirror.store import Store
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import ranks
from trainkit.workflows.mirroring.finding import folder_of, holds, stored_config
from trainkit.workflows.mirroring.nodes import helpers_of, is_apart, on_helpers


def fetched(url: str, named: str | None, is_its_mirror: bool) -> Path:
    """For `resume URL`: a folder with the run or sweep that is there, on every node. Collective."""
    from trainkit.foundations.group import Group

    group = ranks.join() if process.is_launched() else Group()
    folder = group.on_main(lambda: _fetch(url, Path(named) if named else None, is_its_mirror))

    def fetch_too() -> None:  # the run itself brings a node's folder up to date, once it knows its config
        if not RunFolder(folder).is_run() and not SweepFolder(folder).is_sweep():
            RunFolder(folder).refuse_if_foreign()
            restore.pull(url, folder, is_its_mirror)

    on_helpers(group, helpers_of(group, is_apart(group, folder)), fetch_too)
    return folder


def _fetch(url: str, folder: Path | None, is_its_mirror: bool) -> Path:
    contents = Contents.of(Store(url))
    if not contents.is_sweep and "config.yaml" not in contents.names:
        raise UsageError(f"There is no run or sweep at {url}.")
    if is_its_mirror and contents.manifest is None:
        raise UsageError(f"{url} was not made by run.mirror, so it is only read. Add run.mirror=null, or a new URL.")
    base = Path("runs", url.rstrip("/").rpartition("/")[2]).absolute()
    if folder is None and is_its_mirror:
        folder = _where_it_was(url, contents) or folder_of(contents, base)
    with files.writing(base):
        folder = folder or RunFolder.numbered(base).path
    is_here = RunFolder(folder).is_run() or SweepFolder(folder).is_sweep()
    if is_here and not (is_its_mirror and holds(folder, contents)):
        raise UsageError(f"run.dir: {folder} holds another run. Name a new or empty folder.")
    if not is_here:
        RunFolder(folder).refuse_if_foreign()
    # Nodes without a shared disk must first send what they have, which the run sees to.
    if not is_here or (process.is_on_one_node() and restore.is_behind(folder, contents)):
        terminal.say(f"Restoring {terminal.short_path(folder)} from {url}", "bold")
        restore.pull(url, folder, is_its_mirror)
    restore.pull_trials(url, folder, contents, is_its_mirror)
    return folder


def _where_it_was(url: str, contents: Contents) -> Path | None:
    """The folder that the run's config names, if the run is still in it."""
    place = stored_config(url).get("run")
    folder = Path(str(place.get("dir"))) if isinstance(place, dict) else None
    return folder if folder and holds(folder, contents) else None

"""Brings a folder up to date from its mirror, in the same order as it was sent."""

import dataclasses
import errno
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TypeVar

from trainkit.foundations import files, terminal
from trainkit.foundations.errors import TrainingError, UsageError
from trainkit.foundations.remote import StoreFailed
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.mirror import layout
from trainkit.runs.mirror.layout import LAST, SUMMARY, Kind
from trainkit.runs.mirror.ownership import RUN_ID_FILE, Contents, RemoteManifest, RunId
from trainkit.runs.mirror.snapshot import Outbox, digest_of, has_digest
from trainkit.runs.mirror.store import Store, joined

T = TypeVar("T")
_TRIES = 3
_REFUSALS = (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError, NotImplementedError)
_REFUSALS_OF_BOTOCORE = ("NoCredentialsError", "PartialCredentialsError", "ParamValidationError")


def look(url: str, patience: float, is_run_here: bool, is_sweep: bool = False) -> Contents | None:
    """Before a run starts. None, with a warning, if the store is away and the run can go on without it."""

    def probe() -> Contents:
        store = Store(url, "run.mirror")
        contents = Contents.of(store, is_sweep)
        if contents.is_vacant:
            name = f".{uuid.uuid4().hex[:16]}{files.PARTIAL}"
            store.write(name, b"")
            store.remove([name])
        return contents

    try:
        return _within(patience, probe, url)
    except StoreFailed as error:
        if _is_a_refusal(error.__cause__):
            raise UsageError(f"run.mirror: {error}\nCheck the URL, and the credentials in the environment.") from None
        if not is_run_here:  # it would train a second run, which could never be copied to the first one's mirror
            raise TrainingError(
                f"run.mirror: {error}\nIt may hold checkpoints that this disk lacks, so nothing was started. "
                "Repeat the command when it answers, or set run.mirror=null to train without it."
            ) from None
        terminal.warn(
            f"{error}\nThe run goes on from what is on this disk, and the mirror is tried again in the background. "
            "If the mirror is further on, it is left as it is."
        )
        return None


def is_behind(folder: Path, contents: Contents) -> bool:
    """Whether the run should go on from the mirror, and not from the folder."""
    run_id = RunId.of(folder)
    if contents.is_vacant or contents.manifest is None:
        return False
    whole = newest_whole_step(folder)
    if contents.step != whole:
        return contents.step > whole
    lacks_shards = whole != max(RunFolder(folder).numbered_checkpoints(), default=-1)
    return run_id is None or not run_id.follows(contents.manifest) or lacks_shards


def newest_whole_step(folder: Path) -> int:
    """Of the checkpoints that are undamaged, and whose shards are all on this disk. -1 if there is none."""
    checkpoints = reversed(RunFolder(folder).numbered_checkpoints().items())
    return next((step for step, path in checkpoints if not _is_damaged(path)), -1)


def pull(url: str, folder: Path, is_its_mirror: bool = True) -> None:
    """A folder that is made from somebody else's mirror is a run of its own."""
    store = Store(url)
    with RunFolder(folder).lock():
        Outbox(folder).clear()
        while_it_changes(lambda: _pull(store, folder, is_its_mirror))


def pull_trials(url: str, folder: Path, contents: Contents, is_its_mirror: bool = True) -> None:
    """Those of a sweep that are further on in its mirror."""
    for name in sorted(contents.trials):
        trial = Contents.of(Store(joined(url, name)))
        if RunFolder(folder / name).is_run() and is_its_mirror:
            trial.refuse_unless_of(RunId.of(folder / name), joined(url, name))
        if is_behind(folder / name, trial):
            pull(joined(url, name), folder / name, is_its_mirror)


def while_it_changes(download: Callable[[], T]) -> T:
    """A live run prunes files between the listing and their download, and a store may fail for a moment."""
    for _ in range(_TRIES - 1):
        try:
            return download()
        except StoreFailed:
            continue
    return download()


def _pull(store: Store, folder: Path, is_its_mirror: bool) -> None:
    contents = Contents.of(store)
    manifest = contents.manifest
    run_id = RunId.of(folder) or RunId.new(folder, manifest.run if manifest and is_its_mirror else None)
    run_id.write(folder)
    for step, path in RunFolder(folder).numbered_checkpoints().items():
        if step > contents.step:  # the log that led up to it is about to be replaced
            (folder / LAST).unlink(missing_ok=True)
            path.unlink()
    checkpoints = list(reversed(layout.checkpoints_among(contents.names).values()))
    damaged: list[str] = []
    for count in range(1, max(len(checkpoints), 1) + 1):
        _download(store, contents, checkpoints[:count], folder, damaged)
        if checkpoints and not _is_damaged(folder / checkpoints[count - 1]):
            _pass_over(checkpoints[: count - 1], folder)
            break
    if manifest:
        dataclasses.replace(run_id, restored_from=manifest.writer, damaged=damaged).write(folder)


def _pass_over(checkpoints: list[str], folder: Path) -> None:
    """Set them aside. A run that had ended trains its last steps again, which also repairs its mirror."""
    if checkpoints and (summary := files.read_json(folder / SUMMARY)).get("status") in DONE:
        files.write_json(folder / SUMMARY, summary | {"status": "interrupted"})
    for name in checkpoints:
        terminal.warn(f"{name} is damaged or incomplete in the mirror, so the checkpoint before it is used.")
        (folder / name).replace((folder / name).with_suffix(".damaged"))


def _download(store: Store, contents: Contents, checkpoints: list[str], folder: Path, damaged: list[str]) -> None:
    """All that the folder lacks, but of the checkpoints only these, with the last as last.pt. Adds to `damaged`."""
    digests = contents.manifest.digests if contents.manifest else {}

    def is_wanted(name: str) -> bool:
        kind = layout.kind_of(name)
        if kind is Kind.SHARD:
            return layout.checkpoint_of(name) in checkpoints
        if kind is Kind.CHECKPOINT:
            return name in checkpoints
        return not (name.endswith(files.PARTIAL) or Path(name).name == ".lock" or name == RUN_ID_FILE)

    here: dict[str, Path] = {}
    names = layout.in_order(filter(is_wanted, layout.without_unfinished_code(contents.names)))
    for name in terminal.with_progress(names, len(names), "Downloading"):
        path, digest = folder / name, digests.get(name)
        if name == LAST and checkpoints:
            files.link(folder / checkpoints[-1], path)
        elif digest in here and path.suffix == ".pt":
            files.link(here[digest], path)
        elif name in damaged:
            continue
        elif not has_digest(path, digests, name) and not _arrives_whole(store, contents.manifest, name, path):
            terminal.warn(f"{joined(store.url, name)} is damaged: its checksum does not match.")
            damaged.append(name)
        elif digest:
            here[digest] = path
    for name in damaged:  # the newest weights are stored twice
        if digests.get(name) in here:
            files.link(here[digests[name]], folder / name)


def _arrives_whole(store: Store, manifest: RemoteManifest | None, name: str, path: Path) -> bool:
    """A damaged file replaces none. It is kept only if its readers can tell which of its parts are damaged."""
    arrival = path.with_name(f".{uuid.uuid4().hex[:16]}{files.PARTIAL}")
    try:
        store.download(name, arrival)
        expected = manifest.expected(name) if manifest else ""
        is_whole = digest_of(arrival).startswith(expected)
        if not is_whole and (latest := RemoteManifest.of(store)):
            is_whole = latest.expected(name) != expected  # a live run has replaced it meanwhile
        if is_whole or (path.suffix in (".pt", ".jsonl", ".log") and not path.exists()):
            arrival.replace(path)
            files.sync(path.parent)
        return is_whole
    finally:
        arrival.unlink(missing_ok=True)


def _is_damaged(checkpoint: Path) -> bool:
    from trainkit.foundations.tensor_files import DamagedFile
    from trainkit.runs.checkpoints import ReadOnce

    read = ReadOnce()
    read.maps_files = True
    try:
        read.verified(checkpoint)
    except DamagedFile:
        return True
    return False


def _is_a_refusal(error: BaseException | None) -> bool:
    """Whether trying again would not help."""
    is_bad_request = isinstance(error, OSError) and error.errno in (errno.EINVAL, errno.EROFS)
    return is_bad_request or isinstance(error, _REFUSALS) or type(error).__name__ in _REFUSALS_OF_BOTOCORE


def _within(seconds: float, work: Callable[[], T], url: str) -> T:
    """A driver may wait for minutes on a store that accepts connections and says nothing."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="mirror", daemon=True).start()
    if not wait([outcome], seconds).done:
        raise StoreFailed(f"{url} does not answer.")
    return outcome.result()

"""Which folder a command with `run.mirror` continues, and whether the mirror is its own."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainkit.config.job import Job
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.keys import Role, keys_with, role_of
from trainkit.foundations.paths import is_url
from trainkit.runs.folder import RunFolder, siblings
from trainkit.runs.mirror import restore
from trainkit.runs.mirror.ownership import Contents, RemoteManifest, RunId, Taken
from trainkit.runs.mirror.store import Store
from trainkit.runs.stored_yaml import from_yaml
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import continuation

_SECONDS_AT_THE_START = 20


def find(job: Job, patience: float) -> tuple[Path | None, Contents | None]:
    """The run's folder, which is None for a new run without `run.dir`, and what the mirror holds."""
    url, named = job.config["run"]["mirror"], job.config["run"].get("dir")
    base = continuation.default_dir(job.config)
    refuse_overlap(url, Path(named or base))
    if named:
        RunFolder(Path(named)).refuse_if_foreign()
    local = Path(named) if named else _last_to_name_it(job, base)
    # A trial's sweep has seen the mirror already, and has restored what it holds.
    is_run_here = local is not None and (has_a_checkpoint(local) or SweepFolder(local.parent).is_sweep())
    contents = look(url, patience, is_run_here)
    folder = local if named else folder_of(contents, base) or local
    if contents is None or contents.is_vacant:
        return folder, contents
    is_here = folder is not None and RunFolder(folder).is_run()
    run_id = RunId.of(folder) if folder else None
    if is_here or run_id or contents.manifest is None:
        contents.refuse_unless_of(run_id, url)
    assert contents.manifest is not None
    if not is_here or not named:
        _refuse_other_settings(url, job.config)
    elif folder and run_id and not run_id.follows(contents.manifest) and not restore.is_behind(folder, contents):
        _refuse_other_settings(url, RunFolder(folder).config())  # the two have gone different ways
    return folder or RunFolder.numbered(base).path, contents


def has_a_checkpoint(folder: Path) -> bool:
    return bool(RunFolder(folder).numbered_checkpoints())


def look(url: str, patience: float, is_run_here: bool, is_sweep: bool = False) -> Contents | None:
    contents = restore.look(url, min(patience, _SECONDS_AT_THE_START), is_run_here, is_sweep)
    if contents and contents.manifest and not contents.is_vacant and contents.is_sweep != is_sweep:
        raise Taken(f"run.mirror: {url} holds {'a single run' if is_sweep else 'a sweep'}. Name another place.")
    return contents


def refuse_overlap(url: str, folder: Path) -> None:
    if is_url(url) and not url.startswith("file://"):
        return
    mirror, folder = Path(url.removeprefix("file://")).resolve(), folder.resolve()
    if mirror.is_relative_to(folder) or folder.is_relative_to(mirror):
        raise UsageError(f"run.mirror: {url} overlaps the run's own folder, {folder}. Name a place elsewhere.")


def folder_of(contents: Contents | None, base: Path) -> Path | None:
    """Among `base`, `base-2` and so on, the latest that holds the mirror's run."""
    paths = [path for _, path in sorted(siblings(base).items(), reverse=True)]
    return next((path for path in paths if contents and holds(path, contents)), None)


def holds(folder: Path, contents: Contents) -> bool:
    run_id = RunId.of(folder)
    return run_id is not None and contents.manifest is not None and run_id.run == contents.manifest.run


def stored_config(url: str) -> dict[str, Any]:
    """For a damaged file, the summary's copy."""
    store = Store(url)
    manifest, text = RemoteManifest.of(store), store.read("config.yaml") or b""
    if manifest and not hashlib.sha256(text).hexdigest().startswith(manifest.expected("config.yaml")):
        with suppress(ValueError, KeyError, TypeError):
            return dict(json.loads(store.read("summary.json") or "")["config"])
    return from_yaml(text.decode(errors="replace"), url) or {}


def _last_to_name_it(job: Job, base: Path) -> Path | None:
    """For a run whose mirror is away, or has nothing yet."""
    for _, path in sorted(siblings(base).items(), reverse=True):
        with suppress(UsageError):
            stored = RunFolder(path).config() if RunFolder(path).is_run() else {}
            names_it = stored.get("run", {}).get("mirror") == job.config["run"]["mirror"]
            if names_it and not _changes(stored, job.config):
                return path
    return None


def _refuse_other_settings(url: str, config: dict[str, Any]) -> None:
    """Only the same command continues a mirror. Another may well have been given its URL by mistake."""
    if changes := _changes(stored_config(url), config):
        raise Taken(
            f"run.mirror: {url} holds a run with other settings, and is left as it is: {listing(changes, most=3)}.\n"
            f"Name another place, or continue that run with `{terminal.command()} resume {url}`."
        )


def _changes(stored: Mapping[str, Any], config: dict[str, Any]) -> list[str]:
    free = (*keys_with(Role.LENGTH), "trainer.micro_batch_size", "trainer.micro_batch_tokens")
    differences = continuation.differences(stored, continuation.with_length_of(stored, config))
    return [
        f"{key}: {before!r} → {after!r}"
        for key, (before, after) in differences.items()
        if key not in free and Role.MACHINERY not in role_of(key)
    ]

"""Which weights file a run folder stands for."""

import functools
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.paths import is_url, local_path
from trainkit.runs.folder import RunFolder
from trainkit.runs.monitor import Monitor
from trainkit.runs.sweep_folder import SweepFolder

_WEIGHTS = re.compile(r"checkpoints/last\.pt|weights/[^./][^/]*\.pt")


def find_weights(place: str | Path, name: str | None = None) -> Path:
    """`place` itself if it is a file. Of a folder, the weights called `name`, or else the best.

    What is at a URL is downloaded to the cache.
    """
    if is_url(str(place)):
        from trainkit.runs.mirror.downloads import weights_at

        run, is_the_file = weights_at(str(place), functools.partial(_choose, place, name))
        if not is_the_file:
            return run
    else:
        run = local_path(place)
    if run.is_file():
        if name is not None:
            raise UsageError(f"--weights chooses among a run folder's files, and {place} is a file. Drop one.")
        return run
    if not run.is_dir():
        raise UsageError(f"There is no run folder or weights file {run}.")
    paths = [*run.glob("checkpoints/last.pt"), *run.glob("weights/*.pt")]
    return run / _choose(run, name, run, [path.relative_to(run).as_posix() for path in paths])


def _choose(place: object, name: str | None, run: Path, files: Collection[str]) -> str:
    """Among `files`, by relative path. Of `run`, only the summary is read."""
    if SweepFolder(run).is_sweep():
        raise UsageError(f"{place} is a sweep. Name one of its trials; `{terminal.command()} compare` shows the best.")
    present = {Path(file).stem: file for file in sorted(files) if _WEIGHTS.fullmatch(file)}
    if name is not None and name not in present:
        raise UsageError(f"--weights: {place} has no {name}. {suggest(name, present)}")
    if chosen := name or best_among(present, RunFolder(run).summary()):
        return present[chosen]
    raise UsageError(f"{place} has no weights yet. Is it a run folder?")


def best_among(names: Collection[str], summary: Mapping[str, Any]) -> str | None:
    """The weights that stand for a run."""
    scored = {name: summary[name] for name in ("best", "best_ema") if summary.get(name)}
    ranked = sorted(scored, key=lambda name: -Monitor("value", scored[name]["mode"]).score(scored[name]))
    return next((name for name in (*ranked, "best", "final", "last") if name in names), None)

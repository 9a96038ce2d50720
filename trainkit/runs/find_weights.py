"""Which weights file a run folder stands for."""

from pathlib import Path

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, suggest
from trainkit.runs.folder import RunFolder
from trainkit.runs.monitor import Monitor
from trainkit.runs.sweep_folder import SweepFolder


def find_weights(run: Path, name: str | None = None) -> Path:
    """`run` itself if it is a file. Of a folder, the weights called `name`, or else the best."""
    if run.is_file():
        if name is not None:
            raise UsageError(f"--weights chooses among a run folder's files, and {run} is a file. Drop one.")
        return run
    if SweepFolder(run).is_sweep():
        raise UsageError(f"{run} is a sweep. Name one of its trials; `{terminal.command()} compare` shows the best.")
    if not run.is_dir():
        raise UsageError(f"There is no run folder or weights file {run}.")
    folder = RunFolder(run)
    present = {path.stem: path for path in [*folder.checkpoints.glob("last.pt"), *folder.weights.glob("[!.]*.pt")]}
    if name is not None and name not in present:
        raise UsageError(f"--weights: {run} has no {name}. {suggest(name, present)}")
    summary = folder.summary()
    scored = {n: summary[n] for n in ("best", "best_ema") if summary.get(n) and n in present}
    ranked = sorted(scored, key=lambda n: -Monitor("value", scored[n]["mode"]).score(scored[n]))
    for candidate in [name] if name else [*ranked, "best", "final", "last"]:
        if candidate in present:
            return present[candidate]
    raise UsageError(f"{run} has no weights yet. Is it a run folder?")

"""Shows a ranking in the terminal."""

import shlex

from trainkit.assembly.trust import mirror_in
from trainkit.foundations import terminal
from trainkit.runs.mirror.places import shown
from trainkit.runs.pause import DROPPED
from trainkit.runs.ranking import Ranking, Run
from trainkit.runs.sweep_folder import SweepFolder

_STATUS_STYLES = {"finished": "green", "early_stopped": "green", "failed": "red", DROPPED: "dim"}


def show(ranking: Ranking, most: int = 30) -> None:
    header, rows = ranking.table()
    styled = [
        [*row[:-2], terminal.text(row[-2], _STATUS_STYLES.get(run.status, "yellow")), row[-1]]
        for run, row in zip(ranking.runs[:most], rows, strict=False)
    ]
    terminal.say(terminal.table(styled, header))
    if len(rows) > most:
        terminal.say(f"… and {len(rows) - most} more; `compare --top N` shows them.")
    header, rows = ranking.means()
    if rows:
        terminal.say("\nMean ± deviation over seeds and folds:", "bold")
        terminal.say(terminal.table(rows[:most], header))
    best = ranking.runs[0]
    if best.value is not None and best.status != "failed" and not best.is_cut_short:
        terminal.say(f"\nBest: {shown(best.path)}", "bold green")
        if "model" in best.summary["config"]:
            terminal.say(f"To repeat it: {terminal.command()} train {shlex.join(_arguments(best))}")


def _arguments(run: Run) -> list[str]:
    arguments = SweepFolder(run.path.parent).trial(run.path.name).get("arguments")
    elsewhere = ["run.dir=null", *["run.mirror=null"] * bool(mirror_in(run.summary["config"]))]
    return ["--config-dir", terminal.short_path(run.path), *elsewhere] if arguments is None else arguments

"""Shows a ranking in the terminal."""

import re
import shlex

from trainkit.assembly.trust import mirror_in
from trainkit.foundations import terminal
from trainkit.runs import cross_validation
from trainkit.runs.mirror.places import shown
from trainkit.runs.pause import DROPPED
from trainkit.runs.ranking import Ranking, Run
from trainkit.runs.sweep_folder import SweepFolder

_QUOTED_PATH = re.compile(r"^(data\.root=)'([\w./-]+)'$")  # it needs no quotes, and the shell's would double them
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
    if not ranking.is_ranked:
        one, other = (shlex.quote(shown(run.path)) for run in (ranking.runs[0], ranking.runs[-1]))
        terminal.say(
            "\nThese runs were scored on different samples, so they are ranked only within each set. To score two on "
            f"the same samples:\n  {terminal.command()} compare {one} {other} --on DATA",
            "bold yellow",
        )
    elif ranking.runs[0].value is not None and ranking.runs[0].status != "failed" and not ranking.runs[0].is_cut_short:
        _recommend(ranking)


def _recommend(ranking: Ranking) -> None:
    setting, run = ranking.setting_of(ranking.runs[0]), ranking.runs[0]
    terminal.say()
    if not ranking.repeats:
        terminal.say(f"Best: {shown(run.path)}", "bold green")
    elif len(ranking.settings) > 1:
        values = " ".join(f"{key}={value}" for key, value in zip(ranking.setting_keys, setting.shown, strict=True))
        terminal.say(f"Best setting: {values}, with a mean of {setting.spread}", "bold green")
    if pooled := cross_validation.pooled(setting):
        terminal.say(f"Out of fold: {pooled['score']}", "bold green")
        terminal.say(f"Each sample's prediction is in {shown(run.path.parent / pooled['table'])}")
    if "model" not in run.summary["config"]:
        return
    arguments = _arguments(run)
    if run.settings.get("data.folds"):
        arguments = [*(one for one in arguments if not one.startswith("data.fold=")), "data.fold=all"]
        terminal.say(f"To train on everything: {terminal.command()} train {shlex.join(arguments)}")
    else:
        terminal.say(f"To repeat it: {terminal.command()} train {shlex.join(arguments)}")


def _arguments(run: Run) -> list[str]:
    arguments = SweepFolder(run.path.parent).trial(run.path.name).get("arguments")
    elsewhere = ["run.dir=null", *["run.mirror=null"] * bool(mirror_in(run.summary["config"]))]
    if arguments is None:
        return ["--config-dir", terminal.short_path(run.path), *elsewhere]
    return [_QUOTED_PATH.sub(r"\1\2", argument) for argument in arguments]

"""Which runs are the folds of one setting, and their pooled score once a sweep has written it."""

from typing import Any

from trainkit.foundations import files
from trainkit.runs.folder import DONE
from trainkit.runs.ranking import Run, Setting
from trainkit.runs.scores import Score

POOLED = "out_of_fold.json"


def folds_of(setting: Setting) -> list[Run]:
    """A finished run for every fold, or none at all. Of several seeds, those of the first."""
    by_seed: dict[Any, dict[Any, Run]] = {}
    for run in setting.runs:
        if run.status in DONE and isinstance(run.settings.get("data.fold"), int):
            seeds = run.settings.get("data.split_seed"), run.settings.get("seed")
            by_seed.setdefault(seeds, {})[run.settings["data.fold"]] = run
            by_seed.setdefault(seeds[:1], {}).setdefault(run.settings["data.fold"], run)  # the seed may follow the fold
    count = setting.runs[0].settings.get("data.folds")
    return next(([runs[fold] for fold in sorted(runs)] for runs in by_seed.values() if len(runs) == count), [])


def pooled(setting: Setting) -> dict[str, Any]:
    """Its `score` and `sections`. Empty unless they are of these very runs."""
    runs = folds_of(setting)
    stored = files.read_json(runs[0].path.parent / POOLED) if runs else {}
    return stored | {"score": Score(**stored["score"])} if runs and stored.get("runs") == stamps(runs) else {}


def stamps(runs: list[Run]) -> list[list[Any]]:
    return [[run.path.name, run.step, run.value] for run in runs]

"""Cross-validation. Each fold keeps the predictions of its final weights, and the sweep pools them.

Pooling needs neither the data nor a device, so it also works on a login node.
"""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainkit.engine.scoring import main_metrics
from trainkit.engine.trainer import Trainer
from trainkit.foundations import files, row_files
from trainkit.metrics.estimates import Baseline, Ranked, Ratio, joined
from trainkit.metrics.sections import Matrix
from trainkit.runs import cross_validation
from trainkit.runs.folder import RunFolder
from trainkit.runs.ranking import Ranking
from trainkit.runs.scores import Score
from trainkit.runs.upgrade import FORMAT
from trainkit.workflows.saved_rows import evaluate_with_rows, for_a_file, output_of

_KEPT = "out_of_fold.npz"
_KINDS = {kind.__name__: kind for kind in (Ratio, Ranked)}


def keep_predictions(trainer: Trainer) -> None:
    """For `before_finish`. Collective."""
    evaluation, rows = evaluate_with_rows(trainer, trainer.model)
    estimates = {name: one for name, one in evaluation.estimates().items() if type(one).__name__ in _KINDS}
    names = main_metrics(trainer.task, trainer.monitor.metric, estimates)
    groups = trainer.data.groups_in("val")
    if trainer.rank != 0 or not names or groups is None:
        return
    fields = vars(estimates[names[0]])
    arrays: dict[str, Any] = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    facts = {
        "metric": f"val/{names[0]}",
        "kind": type(estimates[names[0]]).__name__,
        "fields": {name: value for name, value in fields.items() if name not in arrays},
        "is_grouped": trainer.data.groups is not None,
        "rows": for_a_file(rows, output_of(trainer), trainer.data.val, is_csv=True),
        "matrices": {name: one.to_json() for name, one in evaluation.sections.items() if isinstance(one, Matrix)},
    }
    arrays |= {
        "groups": groups[arrays["samples"]],
        "facts": np.frombuffer(json.dumps(facts, default=str).encode(), "u1"),
    }
    with files.atomic_path(RunFolder(trainer.run_dir).evaluations / _KEPT) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def pool(ranking: Ranking, table: Path) -> None:
    """For the best setting: writes each sample's prediction to `table`, and the score beside it."""
    runs = cross_validation.folds_of(ranking.settings[0])
    paths = [RunFolder(run.path).evaluations / _KEPT for run in runs]
    if not all(path.exists() for path in paths):
        return
    estimates, groups, facts = zip(*map(_read, paths), strict=True)
    estimate, groups_of_all = joined(estimates), np.concatenate(groups)
    score = Score(
        facts[0]["metric"],
        estimate.value(),
        estimate.interval(groups_of_all),
        estimate.baseline._asdict() if estimate.baseline else None,
        len(groups_of_all),
        len(np.unique(groups_of_all)) if facts[0]["is_grouped"] else None,
    )
    row_files.write_rows(table, (_with_fold(row, fold) for fold, one in enumerate(facts) for row in one["rows"]))
    sections = [{"id": name, **_summed([one["matrices"][name] for one in facts])} for name in facts[0]["matrices"]]
    stored = {"runs": cross_validation.stamps(runs), "score": dataclasses.asdict(score), "sections": sections}
    files.write_json(table.with_name(cross_validation.POOLED), {"format": FORMAT, "table": table.name, **stored})


def _read(path: Path) -> tuple[Any, Any, dict[str, Any]]:
    with np.load(path) as file:
        arrays = dict(file)
    facts, groups = json.loads(arrays.pop("facts").tobytes()), arrays.pop("groups")
    baseline = facts["fields"].pop("baseline")
    return _KINDS[facts["kind"]](**arrays, **facts["fields"], baseline=baseline and Baseline(*baseline)), groups, facts


def _with_fold(row: Mapping[str, Any], fold: int) -> dict[str, Any]:
    own = {"data_fold" if name == "fold" else name: value for name, value in row.items() if name != "index"}
    return {"path": row["path"], "fold": fold, **own}


def _summed(matrices: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    counts: Counter[tuple[int, int]] = Counter()
    for matrix in matrices:
        counts.update({(actual, predicted): count for actual, predicted, count in matrix["cells"]})
    return {**matrices[0], "cells": [[*cell, count] for cell, count in sorted(counts.items())]}

"""A row for each sample's result, with the user's own columns beside it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from torch import nn

from trainkit.data.spelling import simplified
from trainkit.data.split import Split
from trainkit.engine.eval_accumulator import Evaluation
from trainkit.engine.trainer import Trainer
from trainkit.foundations.errors import UsageError
from trainkit.foundations.row_files import Row
from trainkit.metrics.base import Record
from trainkit.outputs.base import Output, Scores
from trainkit.tasks.base import is_scalar

_USUAL_KEYS = ("prediction", "target")


def output_of(trainer: Trainer) -> Output:
    return trainer.session.interface.output or Scores()


def evaluate_with_rows(trainer: Trainer, model: nn.Module) -> tuple[Evaluation, list[Row]]:
    """On the trainer's validation split. No hook learns of it. Collective."""
    loader = trainer.loaders["val"]
    rows: list[dict[str, Any]] = []

    def keep_rows(_: Trainer) -> None:
        compared = output_of(trainer).compare(trainer.record, saved_keys(trainer))
        for index, row in zip(trainer.record["index"].tolist(), compared, strict=True):
            rows.append({"index": index, "path": loader.sample_name(index), **row})

    with trainer.events.temporarily():
        trainer.on("after_eval_step", keep_rows, replace=True)
        evaluation = trainer.evaluator.evaluate(loader, {"val": model})["val"]
    rows = sorted((row for part in trainer.group.gather(rows) for row in part), key=lambda row: row["index"])
    for results in filter(None, (metric.sample_results() for metric in evaluation.metrics)):
        rows = [{**row, **results[row["index"]]} for row in rows]
    return evaluation, list(rows)


def saved_keys(trainer: Trainer) -> list[str]:
    """`eval.save`; or else the prediction and the target, or whatever else the latest batch gave for each sample."""
    record, given = trainer.record, Record.of(trainer.batch, {"index": None})
    own = [key for key, value in record.items() if key not in given and not is_scalar(value)]
    keys = trainer.settings.eval_save or (
        [key for key in _USUAL_KEYS if key in record] if "prediction" in record else own
    )
    if not keys:
        raise UsageError("--save: the task's eval_step returns nothing for each sample. Return a `prediction` too.")
    return list(keys)


def for_a_file(rows: Sequence[Row], output: Output, split: Any, is_csv: bool) -> Sequence[Row]:
    if is_csv:
        rows = [{"index": row["index"], "path": row["path"], **flat} for row in rows for flat in output.csv_rows(row)]
    indices = np.array([row["index"] for row in rows], np.int64)
    return with_cells(rows, split.cells(indices), may_repeat=("path", "text")) if isinstance(split, Split) else rows


def with_cells(rows: Sequence[Row], cells: Sequence[Row], may_repeat: Collection[str]) -> list[Row]:
    """Results keep their names, and a column that has one of those gets `data_` in front.

    It is left out if it only repeats one of `may_repeat`. Those are no predictions, or the model would decide
    which columns the file has.
    """
    results = {name for row in rows for name in row}
    columns = dict.fromkeys(name for own in cells for name in own)
    taken = set(map(simplified, results))  # `data.exclude` finds its columns in any spelling
    names: dict[str, str] = {}
    for column in columns:
        pairs = zip(rows, cells, strict=True)
        if column in may_repeat and column in results and all(row.get(column) == own.get(column) for row, own in pairs):
            continue
        name = column
        while simplified(name) in taken or (name != column and name in columns):
            name = f"data_{name}"
        names[column] = name
    return [
        {**row, **{name: own.get(column) for column, name in names.items()}}
        for row, own in zip(rows, cells, strict=True)
    ]

"""`compare A B --on DATA`: two models on the same samples, of which neither has been trained on any."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.data.bundle import Data
from trainkit.data.info import DataInfo
from trainkit.data.sample_record import SampleRecord
from trainkit.data.split import Indices, Split
from trainkit.engine.scoring import main_metrics
from trainkit.foundations import row_files, terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.model_calls import scores_of
from trainkit.foundations.row_files import Row
from trainkit.metrics.estimates import Estimate, difference
from trainkit.runs.monitor import Monitor
from trainkit.runs.scores import Score
from trainkit.workflows.data_guard import refuse_to_replace_data
from trainkit.workflows.evaluate import EvalRequest, chosen_split, config_for, leave_out_seen, trainer_on
from trainkit.workflows.saved_rows import evaluate_with_rows, with_cells
from trainkit.workflows.trained import Trained

_NEVER = -1e4  # as a logit
_MOST_LISTED = 10


@dataclass(frozen=True)
class _Side:
    score: Score
    mode: str
    estimate: Estimate
    hashes: Indices
    rows: Sequence[Row]

    def by_path(self) -> dict[str, tuple[float, Row]]:
        """Each sample's own score, and its result."""
        scores = self.estimate.by_sample()
        pairs = () if scores is None else zip(scores.tolist(), self.estimate.samples.tolist(), strict=True)
        return {self.rows[sample]["path"]: (score, self.rows[sample]) for score, sample in pairs}


def compare_on(runs: Sequence[str], place: Sequence[str], split: str | None, trust: bool, table: Path | None) -> Row:
    """`place` is a data.root, and any further overrides. Returns the figures that it shows."""
    overrides = [*place[1:], f"data.root={place[0]}"]
    models = [Trained.open(run, None, trust, sections=None) for run in runs]
    configs = [config_for(model, EvalRequest(run, overrides)) for model, run in zip(models, runs, strict=True)]
    for config in (*configs, *(model.config for model in models)) if table else ():
        refuse_to_replace_data(config, Path(str(table)), "--output")
    _refuse_unlike(*(model.info for model in models))
    infos = [_with_classes_of(model.info, other.info) for model, other in zip(models, reversed(models), strict=True)]
    loaded = []
    for letter, model, config, info in zip("AB", models, configs, infos, strict=True):
        terminal.say(f"{letter}: {model.describe()}")
        with model.code.in_use(), model.code.at_home():
            loaded.append(Blueprint(config).data(saved_info=info))
    name = chosen_split(loaded[0], split)
    _keep_shared_samples(loaded, name, infos)
    shared = loaded[0].groups = loaded[1].groups = loaded[0].groups or loaded[1].groups
    one, other = (_scored(*parts, name) for parts in zip(models, configs, loaded, infos, strict=True))
    if one.score.metric != other.score.metric:
        raise UsageError(f"A is scored by {one.score.metric}, and B by {other.score.metric}. Compare runs of one task.")

    groups = [shared.of(side.hashes) if shared else side.hashes for side in (one, other)]
    interval = difference(one.estimate, other.estimate, groups)
    changes = _changes(one, other)
    figures = {
        "metric": one.score.metric,
        "samples": one.score.samples,
        "values": [one.score.value, other.score.value],
        "intervals": [one.score.interval, other.score.interval],
        "difference": other.estimate.value() - one.estimate.value(),
        "difference_interval": interval,
        **{kind: [row["path"] for row in changes if row["change"] == kind] for kind in ("fixed", "broke")},
    }
    _show(one, other, figures, changes)
    if table and changes:
        samples = getattr(loaded[0], name)
        cells = samples.cells(np.array([row.pop("index") for row in changes]))
        row_files.write_rows(table, with_cells(changes, cells, may_repeat=["path"]))
        terminal.say(f"All changes are in {table}")
    elif table:
        terminal.say(f"No sample has changed, so {table} is not written.")
    return figures


def _refuse_unlike(one: DataInfo, other: DataInfo) -> None:
    if (one.target_names, one.multi_label) != (other.target_names, other.multi_label):
        raise UsageError("These models predict different things. Compare runs of one task, with the same targets.")
    if one.text and other.text and not one.classes and not one.text.tokenizer.has_the_tokens_of(other.text.tokenizer):
        raise UsageError("These models have different tokenizers, so their losses cannot be compared.")


def _with_classes_of(info: DataInfo, other: DataInfo) -> DataInfo:
    """The other model's classes follow its own, and it counts as having seen what the other has."""
    more = [place for place, name in enumerate(other.classes or ()) if name not in (info.classes or ())]
    seen = [one.samples.seen() for one in (info, other) if one.samples]
    nothing = np.zeros(0, np.int64)

    def extended(own: Any, others: Any) -> Any:
        return own and [*own, *(others[place] for place in more)]

    return dataclasses.replace(
        info,
        classes=extended(info.classes, other.classes),
        class_counts=info.class_counts and [*info.class_counts, *[0] * len(more)],
        mask_values=extended(info.mask_values, other.mask_values),
        samples=SampleRecord(np.concatenate(seen), nothing, nothing, nothing) if seen else None,
        fingerprint=None if info.samples else info.fingerprint,  # so that all that it has not seen is taken
    )


def _keep_shared_samples(loaded: Sequence[Data], name: str, infos: Sequence[DataInfo]) -> None:
    for data, info in zip(loaded, infos, strict=True):
        leave_out_seen(data, chosen_split(data, name), info)
    splits: list[Split] = [getattr(data, name) for data in loaded]
    hashes = [split.hashes() for split in splits]
    if any(one is None for one in hashes):
        raise UsageError("--on needs images or rows of text. For other data, run `trainkit eval` on each model.")
    shared = reduce(np.intersect1d, hashes)  # type: ignore[arg-type]
    if not len(shared):  # type: ignore[arg-type]
        raise UsageError("The two runs have no sample of that data in common. Give both the same data.* overrides.")
    for data, split, own in zip(loaded, splits, hashes, strict=True):
        setattr(data, name, split.subset(np.flatnonzero(np.isin(own, shared))))  # type: ignore[arg-type]


def _scored(trained: Trained, config: Mapping[str, Any], data: Data, info: DataInfo, split: str) -> _Side:
    with trained.code.in_use():
        trainer = trainer_on(trained, Blueprint(config), data, split, info)
        model = trainer.model
        if unknown := (info.classes or [])[len(trained.info.classes or ()) :]:
            terminal.say(f"{trained.path} does not know the class {listing(unknown)}, and is wrong wherever it occurs.")
            model = _NeverAnswering(model, len(unknown))
        with trainer.session.preparing_batches(trained.content["hooks"]):
            evaluation, rows = evaluate_with_rows(trainer, model)
    estimates = evaluation.estimates()
    if not (names := main_metrics(trainer.task, None, estimates)):
        raise UsageError(f"{trainer.task.monitor} has no value for each sample, so it cannot be compared in pairs.")
    estimate, groups = estimates[names[0]], trainer.data.groups_in("val")
    count = len(np.unique(groups)) if data.groups and groups is not None else None
    baseline = estimate.baseline._asdict() if estimate.baseline else None
    score = Score(names[0], estimate.value(), estimate.interval(groups), baseline, len(rows), count)
    return _Side(score, Monitor.of_task(trainer.task, None, None).mode, estimate, trainer.data.val.hashes(), rows)


class _NeverAnswering(nn.Module):
    """A model with further classes, which it never chooses."""

    def __init__(self, model: Any, count: int) -> None:
        super().__init__()
        self.model, self._count = model, count
        if hasattr(model, "count_targets"):
            self.count_targets = lambda _: None

    def forward(self, *inputs: Any, **named: Any) -> Any:
        if hasattr(self, "count_targets"):  # a detector names its classes, but its loss needs known ones
            return self.model(inputs[0])
        scores: Tensor = scores_of(self.model(*inputs, **named))
        return F.pad(scores, (0, 0, 0, 0, 0, self._count) if scores.ndim == 4 else (0, self._count), value=_NEVER)


def _changes(one: _Side, other: _Side) -> list[dict[str, Any]]:
    """The largest first."""
    before, after = one.by_path(), other.by_path()
    changes = []
    for path in (path for path in before if path in after):
        (old, old_row), (new, new_row) = before[path], after[path]
        if abs(new - old) > 1e-9:  # and neither is NaN
            row = {"index": old_row["index"], "path": path}
            row["change"] = "fixed" if (new > old) == (one.mode == "max") else "broke"
            if isinstance(old_row.get("actual"), str):
                row |= {"actual": old_row["actual"], "A": old_row["label"], "B": new_row["label"]}
            else:
                row |= {"A": old, "B": new}
            changes.append((-abs(new - old), row))
    return [row for _, row in sorted(changes, key=lambda change: change[0])]


def _show(one: _Side, other: _Side, figures: Row, changes: Sequence[Row]) -> None:
    for kind, title in ("fixed", "B fixed"), ("broke", "B broke"):
        rows = [row for row in changes if row["change"] == kind]
        terminal.say(
            f"\n{title} {len(rows):,} sample(s)" + f", of which these are {_MOST_LISTED}" * (len(rows) > _MOST_LISTED),
            "bold",
        )
        if rows:
            header = [name for name in rows[0] if name not in ("index", "change")]
            terminal.say(
                terminal.table(([terminal.number(row[name]) for name in header] for row in rows[:_MOST_LISTED]), header)
            )
    terminal.say(f"\nA  {one.score}\nB  {other.score}")
    if not figures["difference_interval"]:
        terminal.say(f"B − A  {figures['difference']:+.4f}. These samples are too few to show which is better.", "bold")
        return
    low, high = figures["difference_interval"]
    better = "B" if (figures["difference"] > 0) == (one.mode == "max") else "A"
    verdict = "These samples do not show that either is better." if low <= 0 <= high else f"{better} is better."
    terminal.say(f"B − A  {figures['difference']:+.4f} (95% interval {low:+.4f} to {high:+.4f}). {verdict}", "bold")

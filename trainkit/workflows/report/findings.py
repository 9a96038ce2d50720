"""What a run's results suggest doing next. Each check gives a finding or None, and the weightiest come first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainkit.foundations.terminal import number
from trainkit.runs.monitor import TRAINING_LOSS, Monitor
from trainkit.runs.scores import Score
from trainkit.workflows.report.charts import Point

_MOST_FINDINGS = 3
_WIDEST_SHARE = 0.15
_WIDEST_RELATIVE = 0.4
_RISE_OF_THE_LOSS = 1.15
_GAP_OF_A_CLASS = 0.2
_LEAST_GAIN = 0.01


class Finding(NamedTuple):
    title: str
    advice: str


@dataclass(frozen=True)
class Evidence:
    score: Score
    """On the validation split, if there is one."""
    monitor: Monitor
    """For that score."""
    curves: Mapping[str, list[Point]]
    sections: Sequence[Mapping[str, Any]]


def findings_in(evidence: Evidence) -> list[Finding]:
    checks = _no_better_than_the_baseline, _too_few_samples, _overfitting, _still_improving, _weakest_class
    found = [check(evidence) for check in checks] if evidence.score.value is not None else []
    return list(filter(None, found))[:_MOST_FINDINGS]


def _no_better_than_the_baseline(evidence: Evidence) -> Finding | None:
    score = evidence.score
    if not (score.interval and score.baseline) or score.baseline["value"] is None:
        return None
    is_higher_better = evidence.monitor.mode == "max"
    worst, baseline = score.interval[0 if is_higher_better else 1], score.baseline["value"]
    if worst > baseline if is_higher_better else worst < baseline:
        return None
    return Finding(
        "The model is not clearly better than the baseline.",
        f"The score of {score.baseline['name']} is {number(baseline)}, and the model's may be as poor as "
        f"{number(worst)}. Check the data for wrong labels, train for longer, or add data.",
    )


def _too_few_samples(evidence: Evidence) -> Finding | None:
    score = evidence.score
    if not score.samples or score.value is None:
        return None
    low, high = score.interval or (0, 0)
    is_share = evidence.monitor.mode == "max" and low >= 0 and high <= 1
    is_narrow = high - low <= (_WIDEST_SHARE if is_share else _WIDEST_RELATIVE * abs(score.value))
    if is_narrow and (score.groups or score.samples) > 1:  # one gives no interval at all
        return None
    basis = f"{score.groups:,} group(s)" if score.groups else f"{score.samples:,} sample(s)"
    return Finding(
        "There are too few validation samples.",
        f"With {basis}, the score is too uncertain to choose between settings. Label more, or score every sample by "
        "cross-validation: add -m data.folds=5 'data.fold=range(5)'.",
    )


def _overfitting(evidence: Evidence) -> Finding | None:
    validation, training = evidence.curves.get("val/loss", []), dict(evidence.curves.get(TRAINING_LOSS, ()))
    if len(validation) < 3:
        return None
    (step, lowest), (last_step, last) = min(validation, key=lambda point: point[1]), validation[-1]
    has_gone_on_fitting = training.get(last_step, 0) < training.get(step, 0)
    if not (last > _RISE_OF_THE_LOSS * lowest > 0 and has_gone_on_fitting):
        return None
    return Finding(
        "The model overfits.",
        f"After step {step:,}, the validation loss rose from {number(lowest)} to {number(last)} while the training "
        "loss fell. Add data or augmentation, or train for fewer steps.",
    )


def _still_improving(evidence: Evidence) -> Finding | None:
    curve = evidence.curves.get(evidence.monitor.metric, [])
    merits = [evidence.monitor.score({evidence.monitor.metric: value}) for _, value in curve]
    earlier = [merit for (step, _), merit in zip(curve, merits, strict=True) if step <= 0.8 * curve[-1][0]]
    if len(curve) < 3 or not earlier or merits[-1] < max(merits):
        return None
    if (gain := merits[-1] - max(earlier)) <= _LEAST_GAIN * abs(merits[-1]):
        return None
    return Finding(
        "The score was still improving.",
        f"It was best at the last evaluation, and has gained {number(gain)} since step {curve[len(earlier) - 1][0]:,}. "
        "Train for longer, with a higher trainer.epochs or trainer.steps.",
    )


def _weakest_class(evidence: Evidence) -> Finding | None:
    table = next((one for one in evidence.sections if one["kind"] == "table" and one.get("score")), None)
    if table is None:
        return None
    names, *_ = table["columns"].values()
    scores = {
        name: value for name, value in zip(names, table["columns"][table["score"]], strict=False) if value is not None
    }
    if len(scores) < 2:
        return None
    weakest = min(scores, key=scores.__getitem__)
    others = (sum(scores.values()) - scores[weakest]) / (len(scores) - 1)
    if others - scores[weakest] < _GAP_OF_A_CLASS:
        return None
    return Finding(
        f"The class {weakest} needs more data.",
        f"Its {table['score']} is {number(scores[weakest])}, and the others have {number(others)} on average."
        f"{_commonest_confusion(weakest, evidence.sections)} Add samples of it, and check their labels.",
    )


def _commonest_confusion(name: str, sections: Sequence[Mapping[str, Any]]) -> str:
    for matrix in (one for one in sections if one["kind"] == "matrix" and name in one["labels"]):
        own = matrix["labels"].index(name)
        if wrong := [(count, taken) for actual, taken, count in matrix["cells"] if actual == own != taken]:
            return f" It is most often taken for {matrix['labels'][max(wrong)[1]]}."
    return ""

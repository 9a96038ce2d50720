"""Scores of generated answers, each of which has one or more references."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from trainkit.data.split import Flags, Indices
from trainkit.foundations import registry
from trainkit.foundations.errors import UsageError, require_packages, suggest
from trainkit.metrics.adapters import Metrics
from trainkit.metrics.estimates import Estimate, Recomputed, mean_of
from trainkit.metrics.whole_set import name_of

Answered = Sequence[tuple[str, list[str]]]
Scorer = Callable[[Indices, Answered], Estimate]
"""Takes a sample's index for each answer."""

_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\s\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
"""Thai, Japanese and Chinese have no spaces, so there each character counts as a word."""


def scorers_for(metrics: Metrics) -> dict[str, Scorer]:
    """From `task.metrics`: built-in names, and functions of (answer, references). A mapping's keys name them."""
    named = metrics.items() if isinstance(metrics, Mapping) else [(None, item) for item in metrics]
    return {
        name or (item if isinstance(item, str) else name_of(item)): _scorer(item)
        for name, item in named
        if item is not None
    }


def _scorer(item: Any) -> Scorer:
    if isinstance(item, str) and item in _BUILT_IN:
        require_packages(f"task.metrics: {item}", _PACKAGES.get(item, {}))
        return _BUILT_IN[item]
    if isinstance(item, str) and "." in item:  # the check of a stored config sees only a `_target_`
        raise UsageError(f"task.metrics: write an import path as {{_target_: {item}}}.")
    try:
        function = registry.resolve("metric", item, "task.metrics") if isinstance(item, str) else item
    except UsageError:
        function = None
    if isinstance(function, type) or not callable(function):
        raise UsageError(
            f"task.metrics: {item} is neither a score of answers nor a function of (answer, references). "
            f"{suggest(str(item), _BUILT_IN)}"
        )
    return functools.partial(_mean_of_function, function)


def _mean_of_function(function: Callable[..., Any], samples: Indices, answered: Answered) -> Estimate:
    values = [function(answer, list(references)) for answer, references in answered]
    for value in values:
        if not isinstance(value, Real | np.bool_):
            raise UsageError(f"task.metrics: {name_of(function)} must return a number, not {value!r:.60}.")
    return mean_of(samples, values, is_share=all(isinstance(value, bool | np.bool_) for value in values))


def _exact_match(samples: Indices, answered: Answered) -> Estimate:
    return mean_of(samples, [answer in references for answer, references in answered], is_share=True)


def _rouge_l(samples: Indices, answered: Answered) -> Estimate:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=_words))
    scores = [scorer.score_multi(references, answer)["rougeL"].fmeasure for answer, references in answered]
    return mean_of(samples, scores, is_share=True)


def _words(text: str) -> list[str]:
    """The same as rouge-score's for ASCII. Its own tokenizer drops every other letter."""
    return _WORD.findall("".join(one if unicodedata.category(one)[0] in "LMN" else " " for one in text.lower()))


class _CorpusScore(Recomputed):
    most_blocks = 200


def _bleu(samples: Indices, answered: Answered) -> Estimate:
    """Corpus BLEU is a function of summed counts, so leaving samples out needs no second pass over the texts."""
    from sacrebleu.metrics import BLEU

    counter = BLEU(effective_order=True)  # which only spares a warning: the counts are the same
    found = [counter.sentence_score(answer, references) for answer, references in answered]
    counts = np.array([[*one.counts, *one.totals, one.sys_len, one.ref_len] for one in found])

    def score(kept: Flags) -> float:
        *ngrams, length, reference_length = counts[kept].sum(0).tolist()
        return BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference_length, smooth_method="exp").score

    return _CorpusScore(samples=samples, score=score)


def _answer_length(samples: Indices, answered: Answered) -> Estimate:
    return mean_of(samples, [len(answer) for answer, _ in answered])


_BUILT_IN = {"exact_match": _exact_match, "rouge_l": _rouge_l, "bleu": _bleu, "answer_length": _answer_length}
_PACKAGES = {"rouge_l": {"rouge_score": "rouge-score"}, "bleu": {"sacrebleu": "sacrebleu"}}

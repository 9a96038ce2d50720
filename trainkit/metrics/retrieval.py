"""Recall and reciprocal rank, as sentence-transformers' InformationRetrievalEvaluator computes them."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.metrics.estimates import Estimate, Ratio
from trainkit.metrics.sections import Table
from trainkit.metrics.whole_set import Collection

_DEEPEST = 10
_QUERIES_AT_ONCE = 512
_MISTAKES_SHOWN = 30


class _Search(NamedTuple):
    rows: Tensor
    """The first row of each query."""
    found: Tensor
    """For each query, the places of the nearest documents."""
    is_hit: Tensor
    wanted: Tensor
    """How many hits make a recall of 1."""


class Retrieval(Collection):
    """Each distinct query searches all the split's documents. A labelled text searches the other texts.

    With labels, one hit is a recall of 1, as is usual in metric learning.
    """

    def __init__(self, dimensions: Sequence[int] = ()) -> None:
        super().__init__(["embeddings", "keys", "is_labelled", "meta.texts"])
        self._dimensions = dimensions

    def compute(self) -> Mapping[str, Any]:
        values: dict[str, Any] = {name: estimate.value() for name, estimate in self.estimates().items()}
        for width in self._dimensions:
            values |= {f"{name}/{width}": one.value() for name, one in self._scores(self._searched(width)).items()}
        return values | {"mistakes": self._mistakes()}

    def estimates(self) -> Mapping[str, Estimate]:
        return self._scores(self._search)

    def sample_results(self) -> Mapping[int, Mapping[str, Any]]:
        search, columns = self._search, self._columns
        of_query = {int(self._query_keys[row]): query for query, row in enumerate(search.rows.tolist())}
        queries = map(of_query.__getitem__, self._query_keys.tolist())
        return {
            index: {"rank": _rank(search.is_hit[query]), "nearest": self._document(search.found[query, 0])}
            for index, query in zip(columns["index"].tolist(), queries, strict=True)
        }

    @functools.cached_property
    def _columns(self) -> dict[str, Any]:
        return self.columns()

    @property
    def _are_labelled(self) -> bool:
        return bool(self._columns["is_labelled"][0])

    @functools.cached_property
    def _query_keys(self) -> Tensor:
        return self._columns["index"] if self._are_labelled else self._columns["keys"][:, 0]

    @functools.cached_property
    def _search(self) -> _Search:
        return self._searched(None)

    def _searched(self, width: int | None) -> _Search:
        keys, vectors = self._columns["keys"], F.normalize(self._columns["embeddings"][..., :width].float(), dim=-1)
        _, rows, query_of = map(torch.from_numpy, np.unique(self._query_keys.numpy(), True, True))
        places = torch.arange(keys.numel()).view_as(keys)
        if self._are_labelled:
            places = places[:, 0]
        else:
            places = places[:, 1:].flatten()[np.unique(keys[:, 1:].numpy(), True)[1]]
        documents, nearest = vectors.flatten(0, 1)[places], []
        for some in rows.split(_QUERIES_AT_ONCE):
            scores = vectors[some, 0] @ documents.T
            scores = scores.scatter(1, some[:, None], -torch.inf) if self._are_labelled else scores
            nearest.append(scores.topk(min(_DEEPEST, len(documents))).indices)
        found = places[torch.cat(nearest)]
        if self._are_labelled:
            _, label_of, counts = keys[:, 0].unique(return_inverse=True, return_counts=True)
            is_hit = (keys.flatten()[found] == keys[rows, :1]) & (found != places[rows, None])
            return _Search(rows, found, is_hit & (is_hit.cumsum(1) == 1), (counts[label_of[rows]] > 1).long())
        relevant = set(zip(query_of.tolist(), keys[:, 1].tolist(), strict=True))
        hits = [[(query, key) in relevant for key in own] for query, own in enumerate(keys.flatten()[found].tolist())]
        return _Search(rows, found, torch.tensor(hits), torch.tensor([query for query, _ in relevant]).bincount())

    def _scores(self, search: _Search) -> dict[str, Estimate]:
        is_hit, wanted = search.is_hit.double(), search.wanted.clamp_min(1)
        parts = {f"recall_at_{depth}": is_hit[:, :depth].sum(1) / wanted for depth in (1, _DEEPEST)}
        parts["mrr"] = (is_hit / torch.arange(1, is_hit.shape[1] + 1)).amax(1)
        samples, counted = self._columns["index"][search.rows].numpy(), (search.wanted > 0).numpy()
        return {
            name: Ratio(samples=samples, parts=part.numpy(), wholes=counted, is_share=True)
            for name, part in parts.items()
        }

    def _mistakes(self) -> Table:
        search = self._search
        ranks = [_rank(hits) or _DEEPEST + 1 for hits in search.is_hit]
        wrong = [query for query, rank in enumerate(ranks) if rank > 1 and search.wanted[query]]
        worst = sorted(wrong, key=lambda query: -ranks[query])[:_MISTAKES_SHOWN]
        texts = [json.loads(self._columns["meta.texts"][search.rows[query]]) for query in worst]
        columns = {
            "query": [own[0] for own in texts],
            "found first": [self._document(search.found[query, 0]) for query in worst],
            "wanted": [own[1] for own in texts],
            "at rank": [str(ranks[query]) if ranks[query] <= _DEEPEST else f"over {_DEEPEST}" for query in worst],
        }
        return Table("Worst queries", columns, indices=self._columns["index"][search.rows[worst]].tolist())

    def _document(self, place: Tensor) -> str:
        row, part = divmod(int(place), self._columns["keys"].shape[1])
        return json.loads(self._columns["meta.texts"][row])[part]


def _rank(is_hit: Tensor) -> int | None:
    return int(is_hit.int().argmax()) + 1 if is_hit.any() else None

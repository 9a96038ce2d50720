"""Text embeddings for search, trained with in-batch negatives (Henderson et al., 2017)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit import Hook, Metric, Output, Task, Trainer, UsageError
from trainkit.data.text.pair_splits import Pairs
from trainkit.data.text.samples import padded
from trainkit.engine.modes import evaluating
from trainkit.foundations import terminal
from trainkit.foundations.arguments import Fraction, Positive, PositiveInt
from trainkit.foundations.nested import to_device
from trainkit.metrics.base import Record
from trainkit.metrics.retrieval import Retrieval
from trainkit.outputs.destination import Destination, Writer
from trainkit.outputs.embeddings import Embeddings
from trainkit.tasks.text.by_length import by_length

_TEXTS_AT_ONCE = 128


class Embed(Task):
    """A contrastive loss with in-batch negatives: each query must pick its document from all those of the global batch.

    Args:
        temperature: The cosine similarities are divided by it.
        dimensions: Lengths at which the start of each vector is also trained to work alone, as in Matryoshka models.
    """

    columns = ("text", "document")
    model_head = "feature-extraction"
    monitor = "val/mrr"
    monitor_mode = "max"
    further_scores = ("recall_at_1", "recall_at_10")
    scores_before_training = True
    has_varying_shapes = True

    def __init__(self, temperature: Positive = 0.05, dimensions: Sequence[PositiveInt] = ()) -> None:
        super().__init__()
        self.temperature = temperature
        self.dimensions = sorted(set(dimensions))

    def train_step(self, model: Any, batch: Any) -> dict[str, Tensor]:
        vectors = model(**batch["input"]) if self.single_pass else self._vectors(model, batch)
        return {"embeddings": vectors[batch["places"]], "keys": batch["keys"], "positives": batch["positives"]}

    def whole_batch_loss(self, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        embeddings, positives = outputs["embeddings"], outputs["positives"]
        count, texts, _ = embeddings.shape
        own = torch.arange(count, device=embeddings.device) * (texts - 1)
        keys = outputs["keys"][:, 1:].flatten()
        places = torch.searchsorted(positives, keys.repeat(count, 1)).clamp_max(positives.shape[1] - 1)
        # A row that lacks negatives repeats its document, which must not count twice against the other queries.
        is_filler = (outputs["keys"][:, 1:] == outputs["keys"][:, 1:2]).flatten().index_fill(0, own, False)
        is_spared = ((positives.gather(1, places) == keys) | is_filler).scatter(1, own[:, None], False)
        losses = []
        for width in *self.dimensions, None:
            vectors = F.normalize(embeddings[..., :width], dim=-1)
            scores = (vectors[:, 0] @ vectors[:, 1:].flatten(0, 1).T).masked_fill(is_spared, -torch.inf)
            losses.append(F.cross_entropy(scores / self.temperature, own))
        return {"loss": torch.stack(losses).mean(), "matched": (scores.argmax(1) == own).float().mean()}

    def eval_step(self, model: Any, batch: Any) -> dict[str, Tensor]:
        vectors = self._vectors(model, batch)
        if self.dimensions and self.dimensions[-1] >= vectors.shape[1]:
            raise UsageError(f"task.dimensions must be below the model's own {vectors.shape[1]}. Lower them.")
        return {"embeddings": vectors[batch["places"]]}

    def metrics(self) -> list[Metric]:
        return [Retrieval(self.dimensions)]

    def output(self, info: Any) -> Output:
        return Vectors()

    def _vectors(self, model: Any, batch: Any) -> Tensor:
        return by_length(model, batch["meta"]["length"], **batch["input"])


class Vectors(Embeddings):
    """Each text's embedding: as arrays in an .npz file, or as rows."""

    options = ()

    def run(self, model: Any, task: Any, batch: Any) -> Tensor:
        return model(**batch)

    def exported(self, raw: Tensor) -> dict[str, Tensor]:
        return {"embeddings": raw}

    def as_models_output(self, exported: Mapping[str, Tensor]) -> Tensor:
        return exported["embeddings"]

    def to_json(self, result: Any) -> Mapping[str, Any]:
        return {"embedding": result.tolist()}

    def writer(self, destination: Destination) -> Writer:  # type: ignore[override]
        is_a_table = destination.path.suffix.lower() in (".csv", ".jsonl")
        return Output.writer(self, destination) if is_a_table else super().writer(destination)

    def compare(self, record: Record, keys: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        cosines = F.cosine_similarity(*record["embeddings"][:, :2].unbind(1))
        return ({"similarity": round(cosine, 6)} for cosine in cosines.tolist())


class HardNegatives(Hook):
    """Mines hard negatives before the first step: each training query gets the wrong documents that the model finds
    nearest.

    Args:
        count: How many negatives each query gets.
        margin: A document is passed over if its cosine is within this share of the query's own document's, or above it,
            since it may well be right too (Moreira et al., 2024).
    """

    def __init__(self, count: PositiveInt = 2, margin: Fraction = 0.05) -> None:
        self._count, self._margin = count, margin
        self._mined: Tensor | None = None

    def before_train(self, trainer: Trainer) -> None:
        split = trainer.data.train
        if trainer.settings.overfit_batches:
            raise UsageError("hooks.hard_negatives mines all the training data, so drop it or trainer.overfit_batches.")
        if not isinstance(split, Pairs) or split.is_labelled:
            raise UsageError("hooks.hard_negatives needs queries with documents, from data=pairs. Remove it.")
        if self._mined is None:
            self._mined = trainer.group.from_main(self._mine(trainer, split) if trainer.rank == 0 else None)
        split.mined = self._mined.numpy()  # type: ignore[union-attr]

    def state_dict(self) -> dict[str, Any]:
        return {} if self._mined is None else {"mined": self._mined}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._mined = state["mined"]

    def _mine(self, trainer: Trainer, split: Pairs) -> Tensor:
        """Where there are too few, a row gets its own document, which is never a negative."""
        queries, documents = zip(*(split.texts(index)[:2] for index in range(len(split))), strict=True)
        row_of = {document.key: row for row, document in enumerate(documents)}
        column_of = {key: column for column, key in enumerate(row_of)}
        rows = torch.tensor(list(row_of.values()))
        candidates = _embedded(trainer, [documents[row].tokens for row in row_of.values()], split.tokenizer.pad_id)
        vectors = _embedded(trainer, [query.tokens for query in queries], split.tokenizer.pad_id)
        mined = []
        for some in torch.arange(len(split)).split(_TEXTS_AT_ONCE):
            scores = vectors[some] @ candidates.T
            for own, row in zip(scores, some.tolist(), strict=True):
                right = float(own[column_of[documents[row].key]])
                own[own > right - self._margin * abs(right)] = -torch.inf
                known = split.positives_of(queries[row].key).tolist()
                own[[column_of[key] for key in known if key in column_of]] = -torch.inf
            nearness, nearest = scores.topk(min(self._count, len(rows)))
            mined.append(rows[nearest].where(nearness.isfinite(), some[:, None]))
        return torch.cat(mined)


@torch.no_grad()
def _embedded(trainer: Trainer, texts: Sequence[Any], pad_id: int) -> Tensor:
    order = torch.tensor(list(map(len, texts))).argsort(stable=True)
    vectors = []
    with evaluating(model := trainer.model), trainer.gathered():
        for some in terminal.with_progress(order.split(_TEXTS_AT_ONCE), len(texts), "Mining negatives", len):
            vectors.append(model(**to_device(padded([texts[one] for one in some], pad_id), trainer.device)).cpu())
    return F.normalize(torch.cat(vectors)[order.argsort()], dim=1)

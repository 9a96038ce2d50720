"""`experiment=embed`, with sentence-transformers as the reference."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sentence_transformers import SentenceTransformer
from sentence_transformers.evaluation import InformationRetrievalEvaluator

import trainkit
from tests import toys
from tests.embed.making import SMALL, make_embedder, make_pairs
from tests.support import assert_same, assert_same_run, cli, command, load, rows, summary, train
from tests.text.making import labelled, write_csv
from trainkit import UsageError

PAIRS = [*SMALL, "data.root=pairs.jsonl"]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def saved(run):
    cli("eval", run, "--save", "val.jsonl")
    return [json.loads(line) for line in Path("val.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("pooling", ["mean", "cls", "lasttoken"])
def test_scores_vectors_and_exports_are_sentence_transformers(pooling):
    make_embedder(pooling=pooling, prompts={"query": "the ", "document": "my old "})
    everything = make_pairs()
    run = train(*PAIRS, "optimizer.lr=0.01", "task.dimensions=[4]")
    held = saved(run)
    assert sum(row["query"] in {one["query"] for one in held} for row in everything) == len(held)
    relevant = {row["query"]: {one["positive"] for one in held if one["query"] == row["query"]} for row in held}
    corpus = {text: text for row in held for text in (row["positive"], *row["negatives"])}
    prompts = {"query_prompt_name": "query", "corpus_prompt_name": "document"}
    evaluator = InformationRetrievalEvaluator({query: query for query in relevant}, corpus, relevant, **prompts)
    cli("export", run, "--format", "hf", "-o", "exported")
    ours, exported = summary(run), SentenceTransformer("exported", device="cpu")
    before, after = evaluator(SentenceTransformer("embedder", device="cpu")), evaluator(exported)
    assert ours["baselines"]["val/mrr"]["value"] == pytest.approx(before["cosine_mrr@10"])
    for depth in 1, 10:
        assert ours["baselines"][f"val/recall_at_{depth}"]["value"] == pytest.approx(before[f"cosine_recall@{depth}"])
    for name, their_name in ("recall_at_1", "recall@1"), ("recall_at_10", "recall@10"), ("mrr", "mrr@10"):
        assert ours["result"]["metrics"][f"val/{name}"] == pytest.approx(after[f"cosine_{their_name}"])
    assert ours["intervals"]["val/mrr"] and "Worst queries" in (run / "report.html").read_text()

    texts = [row["query"] for row in everything]
    cli("predict", run, "pairs.jsonl", "-o", "queries.npz")
    np.testing.assert_allclose(np.load("queries.npz")["embeddings"], exported.encode(texts), atol=1e-5)
    np.testing.assert_allclose(trainkit.load(run)(texts, role="document"), exported.encode_document(texts), atol=1e-5)
    if pooling == "mean":
        assert cli("export", run, "--format", "hf", "-o", "exported") == cli("export", run, "-o", "model.onnx") == 0


def test_known_positives_and_duplicates_are_never_negatives():
    make_embedder()
    pairs = [("a pear", "fruit"), ("a pear", "the old pear"), ("an apple", "fruit"), ("a saw", "tool")]
    write_csv("pairs.csv", pairs, ("Question", "Answer"))
    run = train(*SMALL, "data.root=pairs.csv", "data.val_fraction=0", "trainer.steps=1")
    queries, documents = (
        torch.tensor(SentenceTransformer("embedder").encode(list(one))) for one in zip(*pairs, strict=True)
    )
    scores = F.cosine_similarity(queries[:, None], documents, 2) / 0.05
    scores[[0, 0, 1, 1, 2], [1, 2, 0, 2, 0]] = -torch.inf
    assert rows(run)[0]["train/loss"] == pytest.approx(F.cross_entropy(scores, torch.arange(4)).item(), abs=1e-4)


def test_mined_negatives_resume_and_any_division_of_the_batch_gives_the_same_weights():
    make_embedder(), make_pairs()
    common = [*PAIRS, "+hooks=[hard_negatives]", "+hooks.mishap._target_=tests.toys.Mishap", "optimizer=sgd"]
    common += ["optimizer.lr=0.05"]
    toys.arm()
    with pytest.raises(trainkit.Interrupted):
        train(*common, "run.dir=broken")
    assert_same_run(train(*common, "run.dir=broken"), train(*common, "run.dir=whole"))
    mined = load("whole", "checkpoints/last.pt")["hooks"]["hard_negatives"]["mined"]
    assert (mined != torch.arange(len(mined))[:, None]).any()
    command("train", *common, "trainer.processes=2", "trainer.micro_batch_size=2", "run.dir=two")
    assert_same(load("two")["model"], load("whole")["model"], 1e-5)


def test_labelled_texts_find_their_label_and_fold():
    make_embedder()
    write_csv("texts.csv", labelled())
    run = train(*SMALL, "data.root=texts.csv", "optimizer.lr=0.01", "trainer.steps=20")
    held = saved(run)
    vectors = torch.tensor(np.array(trainkit.load(run)([row["text"] for row in held])))
    nearest = F.cosine_similarity(vectors[:, None], vectors, 2).fill_diagonal_(-2).argmax(1)
    hits = [row["label"] == held[other]["label"] for row, other in zip(held, nearest, strict=True)]
    assert summary(run)["result"]["metrics"]["val/recall_at_1"] == pytest.approx(np.mean(hits))
    assert [row["rank"] == 1 for row in held] == hits
    command("train", "-m", *SMALL, "data.root=texts.csv", "data.folds=2", "data.fold=0,1", "run.dir=folds")
    assert len(list(csv.DictReader(Path("folds/out_of_fold.csv").read_text().splitlines()))) == 60


def test_pairs_with_a_judgement_are_refused():
    make_embedder()
    write_csv("judged.csv", [("a pear", "a saw", 0), ("a saw", "a tool", 1)], ("sentence1", "sentence2", "label"))
    with pytest.raises(UsageError, match="may not belong together"):
        train(*SMALL, "data.root=judged.csv")

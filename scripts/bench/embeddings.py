"""`embed`: each E2E sentence must find its meaning representation, against sentence-transformers' trainer.

Both train MiniLM for one epoch on the same pairs, in fp32, with batches of 64 and a rate of 5e-5. Each runs in a
process of its own, and is timed from loading the model until its weights are saved, without the import of the
libraries. sentence-transformers scores both, and the base model.
"""

import csv
import json
import random
import sys
import time
from functools import partial
from pathlib import Path

from bench.commands import output_of
from bench.text import ENCODER

PAIRS, QUERIES = 2560, 1000
SCORES = "recall@1", "recall@10", "mrr@10"


def embed(options):
    for name, source, count in ("train", "trainset", PAIRS), ("dev", "devset", QUERIES):
        with Path(options.e2e, f"{source}.csv").open(newline="", encoding="utf-8") as file:
            rows = [{"query": row["ref"], "document": row["mr"]} for row in csv.DictReader(file)]
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, random.Random(0).sample(rows, count))))

    def run(name):
        seconds, scores = json.loads(output_of(sys.executable, "-m", __name__, name, options.device).splitlines()[-1])
        print(
            f"  {name}: {seconds:.1f} s", *(f"{key} {value:.3f}" for key, value in scores.items()), sep=", ", flush=True
        )
        return seconds

    run("base")
    return "seconds", {name: partial(run, name) for name in ("sentence-transformers", "trainkit")}


def with_trainkit(device):
    from trainkit.workflows.launch import prepare_process

    prepare_process()  # as the command does
    from transformers import AutoTokenizer, BertModel  # noqa: F401 (the peer has imported them by its start too)

    import trainkit
    from trainkit.cli.main import dispatch

    start = time.perf_counter()
    keys = ["experiment=embed", "data.root=train.jsonl", "data.val_fraction=0", "trainer.precision=fp32"]
    run = trainkit.train([*keys, f"trainer.device={device}"])["dir"]
    seconds = time.perf_counter() - start
    dispatch(["export", run, "--format", "hf", "--output", f"{run}/model"])
    return seconds, f"{run}/model"


def with_the_peer(device):
    import sentence_transformers as peer
    from datasets import Dataset
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    start = time.perf_counter()
    model = peer.SentenceTransformer(ENCODER, device=device)
    settings = {"per_device_train_batch_size": 64, "num_train_epochs": 1, "save_strategy": "no"}
    peer.SentenceTransformerTrainer(
        model,
        peer.SentenceTransformerTrainingArguments("peer", use_cpu=device == "cpu", **settings),
        Dataset.from_json("train.jsonl", cache_dir="datasets"),
        loss=MultipleNegativesRankingLoss(model),
    ).train()
    model.save("peer", create_model_card=False)
    return time.perf_counter() - start, "peer"


def scores_of(folder, device):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    relevant = {}
    for row in map(json.loads, Path("dev.jsonl").read_text().splitlines()):
        relevant.setdefault(row["query"], set()).add(row["document"])
    corpus = {text: text for texts in relevant.values() for text in texts}
    evaluator = InformationRetrievalEvaluator({query: query for query in relevant}, corpus, relevant)
    scores = evaluator(SentenceTransformer(folder, device=device))
    return {name: scores[f"cosine_{name}"] for name in SCORES}


if __name__ == "__main__":
    name, device = sys.argv[1:]
    contenders = {"base": lambda _: (0, ENCODER), "sentence-transformers": with_the_peer, "trainkit": with_trainkit}
    seconds, folder = contenders[name](device)
    print(json.dumps([seconds, scores_of(folder, device)]))

import random

from tests.text.making import FILLERS, TOPICS, make_encoder, write_jsonl

SMALL = ["experiment=embed", "model.name=embedder", "data.batch_size=10", "trainer.steps=4", "trainer.precision=fp32"]
SMALL += ["data.val_fraction=0.4", "~hooks.tensorboard"]


def make_embedder(folder="embedder", pooling="mean", prompts=None):
    """Without dropout, as sentence-transformers itself saves it."""
    from sentence_transformers import SentenceTransformer, models

    make_encoder("plain", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, initializer_range=0.3)
    modules = [models.Transformer("plain", max_seq_length=40), models.Pooling(16, pooling)]
    SentenceTransformer(modules=modules, prompts=prompts, device="cpu").save(folder, create_model_card=False)


def make_pairs(path="pairs.jsonl", count=60):
    """Some queries have several documents, documents repeat, and rows have up to two negatives."""
    draw, words = random.Random(0), [word for own in TOPICS.values() for word in own] + FILLERS
    queries, documents = ([" ".join(draw.choices(words, k=draw.randint(3, 8))) for _ in range(n)] for n in (45, 25))
    rows = [
        {"query": draw.choice(queries), "positive": draw.choice(documents), "negatives": draw.sample(documents, n % 3)}
        for n in range(count)
    ]
    write_jsonl(path, rows)
    return rows

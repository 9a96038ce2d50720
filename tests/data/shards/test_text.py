"""Text from shards behaves as that from files does."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.data.shards.making import everything, png, said, served, write_parquet, write_tar
from tests.support import assert_same, cli, load, train
from tests.text.making import make_decoder
from trainkit import UsageError
from trainkit.config.application import Application
from trainkit.config.implied_data import with_implied_data
from trainkit.data.loaders import loaders_for
from trainkit.data.order import BatchPartition
from trainkit.data.shards.text import ChatShards, CorpusShards, LabelledTextShards
from trainkit.data.text.chats import Chats
from trainkit.data.text.labelled import LabelledText
from trainkit.data.text.tokenizers import Characters, Tokenization
from trainkit.foundations.group import Group

LETTERS = Tokenization(Characters("".join(map(chr, range(1, 256)))), max_length=400)
TOPICS = ["bills", "cards", "loans"]
CUTS = [(0, 31), (31, 31), (31, 36), (36, 90)]
TINY_GPT = ["experiment=char_gpt", "model.layers=1", "model.width=16", "model.heads=2", "trainer.precision=fp32"]


def text_of(number):
    """Some are cut off, and many lie across two of the blocks that are verified."""
    return f"Café {number}:" + " word" * (number * 37 % 100)


def pack(form, rows):
    """As uneven shards, one of them empty, and as one file of JSON Lines."""
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for shard, (start, end) in enumerate(CUTS):
        if form == "parquet":
            write_parquet(f"set/{shard}.parquet", {title: [row[title] for row in rows[start:end]] for title in rows[0]})
            continue
        members = []
        for number, row in enumerate(rows[start:end], start):
            if "messages" in row:
                members.append((f"{number}.json", row["messages"]))
            else:
                members += [(f"{number}.txt", row["text"]), (f"{number}.cls", row["label"]), (f"{number}.png", png(0))]
        write_tar(f"set/{shard}.{form}", members, "w" if form == "tar" else "w:gz")


def assert_same_batches(ours, theirs):
    assert ours.info == theirs.info
    for name, split in theirs.splits().items():
        batch, expected = everything(pickle.loads(pickle.dumps(ours.splits()[name]))), everything(split)
        assert_same([batch["input"], batch["target"]], [expected["input"], expected["target"]])
        assert batch["meta"].get("text") == expected["meta"].get("text")


@pytest.mark.parametrize("form", ["tar", "tar.gz", "parquet"])
def test_labelled_texts_are_those_of_a_file(form):
    pack(form, [{"text": text_of(number), "label": TOPICS[number % 3]} for number in range(90)])
    options = {"expected_text": LETTERS, "val_fraction": 0.3}
    assert_same_batches(
        LabelledTextShards(root="set", **options).load(), LabelledText(root="rows.jsonl", **options).load()
    )


@pytest.mark.parametrize("form", ["tar", "parquet"])
def test_chats_are_those_of_a_file(form):
    make_decoder("tokenizer")
    turns = [[{"role": "user", "content": f"{n}?"}, {"role": "assistant", "content": text_of(n)}] for n in range(90)]
    pack(form, [{"messages": messages} for messages in turns])
    ours = ChatShards(root="set", tokenizer="tokenizer").load()
    assert_same_batches(ours, Chats(root="rows.jsonl", tokenizer="tokenizer").load())


def write_corpus(root, shards=8):
    """Returns the text of each shard, which has a letter of its own."""
    texts = []
    for shard in range(shards):
        documents = [f"{chr(65 + shard)}{number} " * (number + shard + 1) + "\n" for number in range(9)]
        write_parquet(f"{root}/{shard}.parquet", {"text": documents})
        texts.append("".join(documents))
    return texts


def test_a_corpus_predicts_each_token_once_and_no_window_leaves_its_shard():
    texts = write_corpus("set")
    data = CorpusShards(root="set", max_length=16, val_fraction=0).load()
    decode = data.info.text.tokenizer.decode
    targets = everything(data.train.unaugmented())["target"]
    assert decode(targets[targets >= 0].tolist()) == "".join(text[1:] for text in texts)
    shards = np.repeat(np.arange(8), np.diff(data.train.sharding.bounds))
    for shard, ids in zip(shards, everything(data.train)["input"]["input_ids"], strict=True):
        assert decode(ids.tolist()) in texts[shard]
    assert data.train.name(len(data.train) - 1).endswith("from 7.parquet#8 on")


def drop_copies():
    for path in Path("cache/entries").glob("shard-*.entry"):
        path.unlink()


def test_remote_text_is_fetched_once_an_epoch_through_a_small_cache():
    pytest.importorskip("fsspec")
    texts = write_corpus("site")

    def epoch(data):
        data.batch_size = 4
        loader = loaders_for(data, 0, torch.device("cpu"), Group())["train"]
        batches = [parts[0].batch["target"] for parts in loader.steps(range(loader.steps_per_epoch), BatchPartition())]
        loader.close()
        return torch.cat(batches)

    options = {"max_length": 16, "val_fraction": 0, "window": 2}
    with served(Path("site").absolute()) as server:
        CorpusShards(root=server.url, cache_dir="cache", **options).load()
        room = 3 * 2 * len(texts[-1]) + sum(path.stat().st_size for path in Path("cache/entries").glob("[ip]*"))
        data = CorpusShards(root=server.url, cache_dir="cache", cache_limit_gb=room / 1e9, **options).load()
        drop_copies()
        server.downloads.clear()
        assert torch.equal(epoch(data), epoch(CorpusShards(root="site", **options).load()))
        assert server.downloads == {f"{shard}.parquet": 1 for shard in range(8)}
    assert sum(path.stat().st_size for path in Path("cache/entries").glob("*.entry")) <= room


def test_bad_rows_and_damaged_or_changed_shards_are_named(capsys):
    def labelled(**options):
        return LabelledTextShards(
            root="set", expected_text=LETTERS, cache_dir="cache", val_fraction=0, **options
        ).load()

    sound = [("a.txt", b"\xef\xbb\xbfone\r\ntwo"), ("a.cls", "0\r\n"), ("b.txt", "é".encode("utf-16")), ("b.cls", "1")]
    write_tar("set/train/0.tar", [*sound, ("c.txt", b"caf\xe9"), ("c.cls", "1"), ("d.txt", "x"), ("e.json", "{")])
    Path("set/train/1.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    write_tar("set/test/0.tar", [("a.txt", "no label")])
    with pytest.raises(UsageError) as refusal:
        labelled()
    for line in (
        "#c: the txt is not text in Unicode",
        "#d, column cls: the label is empty",
        "#e: its .json",
        "1.parquet: the shard is",
    ):
        assert line in str(refusal.value)
    data = labelled(skip_unreadable=True)
    assert data.test is None and "test shards are left out" in said(capsys)
    for copy in Path("cache/entries").glob("shard-*.entry"):
        copy.write_bytes(b"torn")
    assert everything(data.train)["meta"]["text"] == ["one\ntwo", "é"]
    drop_copies()
    write_tar("set/train/0.tar", [*sound[:2], ("b.txt", "e"), ("b.cls", "1")])
    with pytest.raises(UsageError, match=r"train/0\.tar was changed or damaged"):
        everything(data.train)


def test_class_names_come_from_parquet_and_sorted_shards_get_a_warning(capsys):
    for shard in range(3):
        columns = {"sentence": [f"{shard} {number}" for number in range(9)], "label": [shard] * 9}
        write_parquet(f"set/train-{shard}.parquet", columns, TOPICS)
    data = LabelledTextShards(root="set", expected_text=LETTERS, window=2, val_fraction=0).load()
    assert data.info.classes == TOPICS and data.train.labels().tolist() == [0] * 9 + [1] * 9 + [2] * 9
    assert "sorted by class, and only 2 of 3" in said(capsys)


def test_the_index_takes_under_50_bytes_a_sample():
    write_parquet("one.parquet", {"text": [f"text {number}" for number in range(1000)], "label": [0, 1] * 500})
    Path("set").mkdir()
    for number in range(50):
        Path(f"set/{number}.parquet").symlink_to("../one.parquet")
    LabelledTextShards(root="one.parquet", expected_text=LETTERS).load()
    tracemalloc.start()
    data = LabelledTextShards(root="set", expected_text=LETTERS).load()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held / (len(data.train) + len(data.val)) < 50


@pytest.mark.parametrize(
    ("choice", "source"),
    [
        ("experiment=text_classify", "labelled_text_shards"),
        ("experiment=sft", "chat_shards"),
        ("task=language_model", "corpus_shards"),
        ("experiment=finetune", "shards"),
    ],
)
def test_the_experiment_says_what_the_shards_hold(choice, source):
    app = Application()
    section = app.job(with_implied_data([choice, "data=shards", "data.root=s3://bucket/set"], app)).config["data"]
    assert (section["_target_"], section["root"]) == (source, "s3://bucket/set")


def test_a_language_model_trains_resumes_and_is_used():
    write_corpus("set")
    command = [*TINY_GPT, "data=shards", "data.root=set", "data.max_length=16", "data.window=2", "schedule=constant"]
    command += ["trainer.micro_batch_size=5", "eval.every=5steps"]
    unbroken = train(*command, "trainer.steps=15", "run.dir=unbroken")
    train(*command, "trainer.steps=5", "run.dir=continued")
    train(*command, "trainer.steps=15", "run.dir=continued", "data.workers=1", "data.cache_dir=another-machine")
    assert_same(load("continued")["model"], load(unbroken)["model"])
    cli("eval", unbroken, "data=shards", "data.root=set")
    cli("check", *command)
    write_parquet("set/3.parquet", {"text": ["A1 " * 50]})
    with pytest.raises(UsageError, match=r"These shards differ, or are new or gone: 3\.parquet"):
        train(*command, "trainer.steps=20", "run.dir=continued")

import json
import re
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from tests.support import cli
from tests.text.making import labelled, recipe, write_csv, write_jsonl
from trainkit import UsageError
from trainkit.data.split import Request
from trainkit.data.text.corpus import Corpus
from trainkit.data.text.labelled import LabelledText
from trainkit.data.text.tokenizers import Characters, Tokenization

LETTERS = Tokenization(Characters("".join(map(chr, range(1, 256)))), max_length=400)
ROWS = [('Café, with "quotes"; and more', "007"), ("two\nlines", "NA"), ("=1+1", "007"), ("null", "NA")]


def load(root, **options):
    return LabelledText(**{"root": str(root), "expected_text": LETTERS, "val_fraction": 0, **options}).load()


def whole(split, seed=0):
    count = len(split)
    return split.read(Request(np.arange(count), np.arange(count, dtype=np.uint64) * 7 + np.uint64(seed)))


def contents(data, split="train"):
    batch = whole(data.splits()[split])
    lengths = batch["input"]["attention_mask"].sum(1)
    texts = [LETTERS.tokenizer.decode(ids[:n]) for ids, n in zip(batch["input"]["input_ids"], lengths, strict=True)]
    if data.info.multi_label:
        labels = [[data.info.classes[n] for n in row.nonzero()] for row in batch["target"]]
    else:
        labels = [data.info.classes[number] for number in batch["target"]]
    return list(zip(texts, labels, strict=True))


def said(capsys):
    return " ".join("".join(capsys.readouterr()).split())


def encoded(path, encoding):
    path.write_bytes(path.read_bytes().decode().encode(encoding))
    return path


def as_parquet(path, objects):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects), path)
    return path


def as_array(path, objects):
    Path(path).write_text(json.dumps(objects, indent=2))
    return path


OBJECTS = [{"id": 1, "text": text, "label": label} for text, label in ROWS]
FORMS = {
    "csv": lambda: write_csv("a.csv", ROWS),
    "semicolons": lambda: write_csv("a.csv", ROWS, delimiter=";"),
    "tsv": lambda: write_csv("a.tsv", ROWS, delimiter="\t"),
    "other titles": lambda: write_csv("a.csv", ROWS, (" Sentence", "Category ")),
    "byte order mark": lambda: encoded(write_csv("a.csv", ROWS), "utf-8-sig"),
    "utf-16": lambda: encoded(write_csv("a.tsv", ROWS, delimiter="\t"), "utf-16"),
    "jsonl": lambda: write_jsonl("a.jsonl", OBJECTS),
    "json array": lambda: as_array("a.json", OBJECTS),
    "parquet": lambda: as_parquet("a.parquet", OBJECTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(form):
    assert contents(load(FORMS[form]())) == ROWS


def test_keys_name_unusual_columns():
    path = write_csv("a.csv", [("Hi", "there", "x"), ("So", "", "y")], ("subject", "words", "queue"))
    with pytest.raises(UsageError, match=r"set data.text_column to one of its columns \(subject, words, queue\)"):
        load(path, label_column="queue")
    data = load(path, text_column=["subject", "words"], label_column="queue", pair=False)
    assert contents(data) == [("Hi\n\nthere", "x"), ("So", "y")]


def test_a_folder_has_its_splits_in_the_names_of_its_files():
    rows = labelled(9)
    write_csv("set/my_train.csv", rows[:3])
    write_csv("set/devset.csv", rows[3:6])
    write_jsonl("set/test/part-0.jsonl", [{"text": text, "label": label} for text, label in rows[6:]])
    Path("set/README.md").write_text("Not data.")
    data = load("set")
    assert [contents(data, split) for split in ("train", "val", "test")] == [rows[:3], rows[3:6], rows[6:]]


def test_duplicates_are_held_out_together_whatever_the_order():
    rows = labelled(40) * 2
    one = load(write_csv("a.csv", rows), val_fraction=0.3)
    other = load(write_csv("b.csv", rows[::-1]), val_fraction=0.3)
    assert not set(contents(one)) & set(contents(one, "val"))
    assert sorted(contents(one, "val")) == sorted(contents(other, "val")) != []


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: write_csv("a.csv", [("x", "a;b"), ("y", "b"), ("z", "")]), {"multi_label": True}),
        (lambda: write_csv("a.csv", [("x", "['a', 'b']"), ("y", "['b']"), ("z", "[]")]), {"multi_label": True}),
        (lambda: write_csv("a.csv", ["x11", "y01", "z00"], ("text", "a", "b")), {"label_column": ["a", "b"]}),
        (
            lambda: write_jsonl(
                "a.jsonl", [{"text": t, "labels": list(ls)} for t, ls in [("x", "ab"), ("y", "b"), ("z", "")]]
            ),
            {},
        ),
    ],
    ids=["separator", "printed list", "flag columns", "lists"],
)
def test_several_labels(make, options):
    assert contents(load(make(), **options)) == [("x", ["a", "b"]), ("y", ["b"]), ("z", [])]


def test_rows_of_two_flags_are_not_class_numbers():
    path = write_jsonl("a.jsonl", [{"text": text, "labels": flags} for text, flags in [("x", [1, 0]), ("y", [0, 1])]])
    assert contents(load(path)) == [("x", ["0"]), ("y", ["1"])]


def test_a_split_column_counts_before_the_files_name():
    rows = [("x", "a", "train"), ("y", "b", "train"), ("z", "a", "test")]
    write_csv("set/train.csv", rows, ("text", "label", "split"))
    assert contents(load("set"), "test") == [("z", "a")]
    write_csv("set/test.csv", [("w", "b")])
    with pytest.raises(UsageError, match=r"train.csv, row 4 is of the test split, which other files hold"):
        load("set")


def test_quotes_in_an_unquoted_tsv_swallow_no_row():
    Path("a.tsv").write_text('text\tlabel\n"Hi\ta\nso\tb\n12"\ta\n')
    assert contents(load("a.tsv")) == [('"Hi', "a"), ("so", "b"), ('12"', "a")]


def test_a_books_title_names_no_split():
    Path("books").mkdir()
    for title in "The Great Train Robbery", "Emma":
        Path(f"books/{title}.txt").write_text("Once upon a time\n" * 9)
    with pytest.raises(UsageError, match="into a folder called train"):
        Corpus(root="books").load()


def test_bad_rows_are_named_by_file_and_row(capsys):
    Path("a.csv").write_text('text,label\n"two\nlines",a\n,b\nfine,b\nno label,\none, too many,a\n')
    with pytest.raises(
        UsageError, match=r"(?s)3 row.*a.csv, row 3: the text is empty.*row 5, column label: the.*row 6"
    ):
        load("a.csv")
    assert contents(load("a.csv", skip_unreadable=True)) == [("two\nlines", "a"), ("fine", "b")]
    assert "Skipping 3 bad row(s)" in said(capsys)

    Path("a.jsonl").write_text('{"text": "x", "label": "a"}\n\n{"text": "y", "label\n[1]\n{"text": [], "label": "a"}')
    with pytest.raises(UsageError, match=r"(?s)a.jsonl, line 3: it is not JSON.*line 4: it is not an o.*line 5"):
        load("a.jsonl")


def test_a_class_that_training_lacks_is_named():
    write_csv("set/train.csv", [("x", "cards"), ("y", "loans")])
    write_csv("set/val.csv", [("z", "cards"), ("w", "loan")])
    with pytest.raises(UsageError, match=r"val.csv, row 3 is of the class 'loan'.*Did you mean 'loans'"):
        load("set")


def test_texts_that_are_cut_off_are_counted(capsys):
    data = load(write_csv("a.csv", [("12345", "a"), ("123456", "b"), ("1", "b")]), max_length=5)
    assert contents(data) == [("12345", "a"), ("12345", "b"), ("1", "b")]
    assert "cut off after data.max_length=5 tokens: 1 of 3 in train" in said(capsys)


def test_the_cache_is_used_until_the_file_changes_or_it_is_damaged(monkeypatch):
    calls = []
    encode = Characters.encode
    monkeypatch.setattr(Characters, "encode", lambda self, texts: calls.append(texts) or encode(self, texts))
    path = write_csv("a.csv", ROWS)
    for _ in range(2):
        assert contents(load(path, cache_dir="cache")) == ROWS
    assert len(calls) == 1

    write_csv(path, ROWS[::-1])
    assert contents(load(path, cache_dir="cache")) == ROWS[::-1]
    for tokens in Path("cache").rglob("text-*.entry"):
        tokens.write_bytes(tokens.read_bytes()[::-1])
    assert contents(load(path, cache_dir="cache")) == ROWS[::-1]


def test_a_corpus_scores_each_validation_token_once():
    text = "".join(f"line {number}\n" for number in range(30_000))  # more than is tokenised at once
    Path("book.txt").write_text(text, newline="\r\n")
    data = Corpus(root="book.txt", max_length=50).load()
    decode = data.info.text.tokenizer.decode
    targets = whole(data.splits()["val"])["target"]
    cut = int(len(text) * 0.9)
    assert decode(targets[targets >= 0].tolist()) == text[cut + 1 :]

    first, second = (whole(data.splits()["train"], seed) for seed in (0, 1))
    assert not first["target"].equal(second["target"])
    for ids, target in list(zip(first["input"]["input_ids"], first["target"], strict=True))[::-97]:
        assert decode([ids[0], *target]) in text[:cut]
        assert ids[1:].equal(target[:-1])


def test_documents_and_prompts_begin_as_the_tokenizer_begins_them(root):
    path = write_jsonl("a.jsonl", [{"text": "a pear"}, {"text": ""}, {"text": "a saw"}])
    data = Corpus(root=str(path), tokenizer=f"{root}/encoder", val_fraction=0).load()
    decode = data.info.text.tokenizer.decode
    assert decode(whole(data.splits()["train"])["input"]["input_ids"][0].tolist()) == "[CLS]a pear[SEP][CLS]a saw"
    assert decode(data.input.encode(["a"])) == "[CLS]a"


def test_check_shows_lengths_cuts_and_duplicates(root, capsys):
    rows = labelled(30)
    write_csv("set/train.csv", rows)
    write_csv("set/val.csv", [*labelled(3, seed=1), (rows[4][0].upper(), rows[4][1])])
    cli("check", *recipe(root, "text_classify"), "data.root=set", "data.max_length=12")
    shown = said(capsys)
    assert re.search(r"median \d+, 95% up to \d+, longest \d+; \d+ sample\(s\) are cut off", shown)
    assert "copies of validation or test samples, such as train.csv, row 6" in shown
    cli("check", *recipe(root, "text_classify"), "data.root=set", "data.keep_copies=true")
    assert "train.csv, row 6 (train) = val.csv, row 5 (val)" in said(capsys)

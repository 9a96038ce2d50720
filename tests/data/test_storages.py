"""The same samples give the same classes, splits and batches, however they are stored."""

from pathlib import Path

import openpyxl
import pytest
import torch

from tests.data.hub import hub
from tests.data.shards.making import png, said, write_parquet, write_tar
from tests.support import assert_same
from tests.text.making import write_csv, write_jsonl
from trainkit import UsageError
from trainkit.data.files.folder import Folder
from trainkit.data.files.manifest import Manifest
from trainkit.data.loaders import loaders_for
from trainkit.data.order import BatchPartition
from trainkit.data.shards.images import Shards
from trainkit.data.shards.text import LabelledTextShards
from trainkit.data.text.labelled import LabelledText
from trainkit.data.text.tokenizers import Characters, Tokenization
from trainkit.foundations.group import Group

LETTERS = Tokenization(Characters("".join(map(chr, range(1, 256)))), max_length=100)
# By name, as a folder lists them. As text, 10 would be the second class.
SAMPLES = sorted((f"{label}/{n:02}", label, n) for n, label in enumerate([1, 2, 10] * 12))


def write_workbook(path, *sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def tables(header, rows):
    """In each format, and as people save them."""
    objects = [dict(zip(header, row, strict=True)) for row in rows]
    return [
        write_csv("a.csv", rows, header),
        write_csv("b.csv", [[], [name.upper() for name in header], *rows[:5], [], *rows[5:]], ["Notes"], delimiter=";"),
        write_workbook("a.xlsx", [["Read me"]], [["My samples"], [], header, *rows[:5], [], *rows[5:]]),
        write_jsonl("a.jsonl", objects),
        write_parquet("a.parquet", {name: [one[name] for one in objects] for name in header}),
    ]


def saved_by_datasets(folder, **columns):
    datasets = pytest.importorskip("datasets")
    datasets.disable_progress_bars()
    table = datasets.Dataset.from_dict(columns)
    table = table.cast_column("image", datasets.Image()) if "image" in columns else table
    datasets.DatasetDict(train=table).save_to_disk(folder)
    datasets.load_from_disk(folder).map(lambda _: {"extra": 1})  # leaves its results in the folder
    return folder


def outcome(source):
    """The classes, two epochs of shuffled batches, and the validation split."""
    data = source.load()
    data.batch_size = 8
    loaders = loaders_for(data, 3, torch.device("cpu"), Group())
    steps = loaders["train"].steps(range(2 * loaders["train"].steps_per_epoch), BatchPartition())
    batches = [parts[0].batch for parts in steps] + [part.batch for part in loaders["val"].one_pass(100)]
    for loader in loaders.values():
        loader.close()
    return data.info.classes, [[one["input"], one["target"]] if isinstance(one, dict) else one for one in batches]


def assert_all_alike(sources):
    expected, *others = map(outcome, sources)
    assert expected[0] == ["1", "2", "10"]
    for classes, batches in others:
        assert classes == expected[0]
        assert_same(batches, expected[1])


def test_images(monkeypatch):
    for name, label, n in SAMPLES:
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Path(f"photos/{name}.png").write_bytes(png(n))
    listed = tables(("path", "label"), [(f"photos/{name}.png", label) for name, label, _ in SAMPLES[::-1]])
    for number, part in enumerate([SAMPLES[:10], SAMPLES[10:]]):
        files = [[(f"{name}.png", png(n)), (f"{name}.cls", label)] for name, label, n in part]
        write_tar(f"tars/{number}.tar", [file for sample in files for file in sample])
    columns = {"image": [{"bytes": png(n), "path": None} for *_, n in SAMPLES], "label": [one[1] for one in SAMPLES]}
    write_parquet("repository/data/train-00000-of-00001.parquet", columns)
    options = {"image_size": 16, "color_jitter": 0.3}
    with hub("team/photos", Path("repository"), monkeypatch):
        roots = "photos", "tars", saved_by_datasets("saved", **columns), "hf://datasets/team/photos"
        folders = [Folder(root=root, **options) for root in roots]
        manifests = [Manifest(root=str(table), **options) for table in listed]
        assert_all_alike([*folders, *manifests, Shards(root="tars", **options), Shards(root="repository", **options)])


def test_texts(monkeypatch):
    rows = [(f'Café {n}, "said"\nagain', label) for _, label, n in SAMPLES]
    for (name, label, _), (text, _) in zip(SAMPLES, rows, strict=True):
        Path(f"folder/{label}").mkdir(parents=True, exist_ok=True)
        Path(f"folder/{name}.txt").write_text(text + "\n")
    for number, part in enumerate([rows[:10], rows[10:]]):
        files = [[(f"{n}.txt", text), (f"{n}.cls", label)] for n, (text, label) in enumerate(part)]
        write_tar(f"tars/{number}.tar.gz", [file for sample in files for file in sample], "w:gz")
    write_csv("repository/train.csv", rows)
    write_csv("repository/gated.csv", rows)
    Path("repository/README.md").write_text("Texts.")
    saved = saved_by_datasets("saved", text=[text for text, _ in rows], label=[label for _, label in rows])
    options = {"expected_text": LETTERS, "val_fraction": 0.2}
    with hub("team/texts", Path("repository"), monkeypatch):
        roots = [*tables(("text", "label"), rows), "folder", "tars", saved, "hf://datasets/team/texts"]
        files = [LabelledText(root=str(root), **options) for root in roots]
        assert_all_alike([*files, LabelledTextShards(root="tars", **options)])
        with pytest.raises(UsageError, match="hf://datasets/team/none does not exist"):
            LabelledText(root="hf://datasets/team/none", **options).load()
        with pytest.raises(UsageError, match=r"gated\.csv may not be read"):
            LabelledText(root="hf://datasets/team/texts/gated.csv", **options).load()


def test_dev_is_a_validation_split_everywhere():
    for split in "train", "dev":
        for n in range(4):
            Path(f"photos/{split}/{n % 2}").mkdir(parents=True, exist_ok=True)
            Path(f"photos/{split}/{n % 2}/{n}.png").write_bytes(png(n + len(split) * 9))
        write_csv(f"texts/{split}.csv", [(f"{split} {n}", n % 2) for n in range(4)])
    for data in Folder(root="photos", image_size=16).load(), LabelledText(root="texts", expected_text=LETTERS).load():
        assert (len(data.train), len(data.val), data.info.has_own_val) == (4, 4, True)


def test_a_run_keeps_the_order_of_its_classes():
    path = write_csv("a.csv", [(f"text {n}", label) for _, label, n in SAMPLES])
    earlier = LabelledText(root=str(path), expected_text=LETTERS, classes=[1, 10, 2]).load()
    again = LabelledText(root=str(path), expected_text=LETTERS, continued=earlier.info).load()
    assert again.identity() == earlier.identity()


def test_a_workbook_with_two_sheets_of_data_needs_a_choice(capsys):
    first, second = ([["id", "text", "label"], [7, f"{word} one", "a"], [8, 12, "b"]] for word in ("first", "second"))
    write_workbook("a.xlsx", first, [[], *second])
    options = {"root": "a.xlsx", "expected_text": LETTERS, "val_fraction": 0}
    with pytest.raises(UsageError, match=r"sheets Sheet, Sheet1.*data\.sheet="):
        LabelledText(**options).load()
    split = LabelledText(**options, sheet="Sheet1").load().train
    assert [split.text(0), split.text(1), split.name(1)] == ["second one", "12", "a.xlsx, row 4"]
    assert split.cells(torch.tensor([1]).numpy()) == [{"id": 8, "text": 12, "label": "b"}]
    assert "Columns: label from label; text from text. Not used: id." in said(capsys)
    Path("a.xlsx").write_text("text,label")
    with pytest.raises(UsageError, match=r"a\.xlsx: the file is damaged"):
        LabelledText(**options).load()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: write_csv("a.csv", [("x", "a"), ("line\n" * 300, "b")]), "a.csv, row 3: it has over 1,000 characters"),
        (lambda: write_jsonl("a.jsonl", [{"text": "x" * 2000, "label": "a"}]), "line 1: it has over 1,000"),
        (lambda: write_parquet("a.parquet", {"text": ["x", "x" * 2000], "label": [0, 1]}), "row 2: it has over 1,000"),
        (lambda: write_tar("a.tar", [("k.txt", "x" * 2000), ("k.cls", "1")]), "a.tar#k: it has over 1,000"),
        (lambda: Path("a.jsonl").write_text('{"a": ' + "[" * 40 + "]" * 40 + "}") and "a.jsonl", "more than 32 levels"),
    ],
)
def test_a_row_past_the_limits_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        LabelledText(root=str(make()), expected_text=LETTERS, max_row_length=1000).load()


@pytest.mark.parametrize("tags", [["B-PER", "O"], [3, 0, 0, 0, 5]])
def test_a_tag_for_each_word_is_not_a_set_of_labels(tags):
    path = write_jsonl("a.jsonl", [{"text": f"text {n}", "labels": tags} for n in range(4)])
    with pytest.raises(UsageError, match="experiment=ner"):
        LabelledText(root=str(path), expected_text=LETTERS).load()

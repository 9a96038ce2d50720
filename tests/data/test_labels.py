import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.utils.data import TensorDataset

from tests.support import make_photos, make_scans, write_image
from trainkit import UsageError
from trainkit.config.application import Application
from trainkit.config.overrides import normalise
from trainkit.data.custom import custom
from trainkit.data.files.folder import Folder
from trainkit.data.files.manifest import Manifest
from trainkit.data.files.masks import Masks

WORDS = st.text("abcdeéñ019_-.'\", ", min_size=1, max_size=8).map(lambda word: " ".join(f"x{word}x".split()))


def write_table(cells, rows=24, groups=None):
    if not Path("photos").exists():
        make_photos("photos", classes=["all"], count=24)
    with Path("photos/labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", *["group"] * bool(groups)])
        for row in range(rows):
            writer.writerow(
                [f"all/{row}.png", cells[row % len(cells)], *([groups[row % len(groups)]] if groups else [])]
            )


def table_classes(cells, **options):
    write_table(cells)
    return Manifest(root="photos", image_size=16, **options).load().info.classes


def folder_data(*folders, **options):
    make_photos("set", classes=folders, count=4)
    return Folder(root="set", image_size=16, **options).load()


@settings(max_examples=150)
@given(
    labels=st.lists(WORDS, min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t| "),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    title=st.sampled_from(["", "My image list\n\n"]),
    has_header=st.booleans(),
    label_first=st.booleans(),
)
def test_what_the_csv_module_writes_is_read_back(
    labels, delimiter, quoting, line_end, encoding, title, has_header, label_first
):
    assume(has_header or not label_first or "," not in labels[0])  # `x,x;1.png` has two readings
    rows = [[f"photo {number}.png", label] for number, label in enumerate(labels)]
    for name, _ in rows:
        Path(name).touch()
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writerows(row[::-1] if label_first else row for row in [["path", "label"]] * has_header + rows)
    Path("labels.csv").write_bytes((title + text.getvalue()).encode(encoding))
    found = Manifest(multi_label=False).list_files()
    assert [[image, label] for image, (label,) in zip(found.images, found.table["label"], strict=True)] == rows


@pytest.mark.parametrize(
    "text",
    [
        "path   label \nall/0.png  0\n  all/1.png 1  \n",
        "all/0.png 0\nall/1.png 1",
        "# path label\nall/0.png 0\n# checked by eye\nall/1.png 1",
        "image class\nall/0 0\nall/1 1",
    ],
)
def test_columns_between_spaces(text):
    write_table(["a"])
    Path("photos/labels.csv").write_text(text)
    found = Manifest(root="photos").list_files()
    assert (found.images, found.table["label"]) == (["all/0.png", "all/1.png"], [["0"], ["1"]])


@given(st.lists(WORDS, max_size=4, unique=True), st.sampled_from([repr, json.dumps, tuple, np.array]))
def test_lists_as_programs_write_them(labels, write):
    write_table([str(write(labels))], rows=1)
    assert Manifest(root="photos", multi_label=True).list_files().table["label"] == [sorted(labels)]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["rust", "scab", "rust scab"], {"multi_label": True}),
        (["rust", "scab  rust"], {"label_separator": " "}),
        (["{rust,scab}", "{rust}", "{}"], {"multi_label": True}),
        (['c("rust", "scab")', "rust"], {"multi_label": True}),
        (['{"choices": ["rust", "scab"]}', "rust"], {"multi_label": True}),
        (["['rust']", "scab"], {}),
        (["b'rust'", "b'scab'"], {}),
    ],
)
def test_tags_in_other_notations(cells, options, capsys):
    assert table_classes(cells, **options) == ["rust", "scab"]
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "cells",
    [
        ["dog", "hot dog"],
        ["golden retriever", "labrador retriever"],
        ["A", "A+", "A-", "a"],
        ["AB+", "AB-", "C#", "C++"],
        ["(10, 20]", "(other)", "[0, 10]"],
        ["1-2", "1.5", "12", "15"],
        ["bus", "none", "train"],
    ],
)
def test_ordinary_names_pass_without_a_word(cells, capsys):
    assert table_classes(cells) == cells
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["clear primary", "haze primary"], {"multi_label": True}, "one label or several.*label_separator=' '"),
        (["['a', 'b']", "['a']"], {}, "row 2, column label: .* is several labels"),
        (["cat", "#N/A"], {}, "row 3, column label: #N/A is a spreadsheet error"),
        (["0", "1", "1.0"], {}, r"'1' \(.*\) and '1\.0' .* two spellings"),
        (["sea lion", "sea_lion"], {}, "two spellings"),
        (["billing", "billing."], {}, "two spellings"),
        (["0", "０"], {}, "two spellings"),
        (["Café", "café"], {}, r"'Café' \(.*labels.csv, row 2\) and 'café' \(.*row 3\)"),
        (["cat", "nan"], {}, r"'nan' \(.*row 3\) is a missing value"),
        (["B-PER O", "O B-LOC"], {}, "tags for single words.*experiment=ner"),
        ([f"id{number}" for number in range(24)], {}, "24 classes for 24 images"),
        (["train", "test"], {}, "look like splits"),
    ],
)
def test_what_is_not_a_class_is_refused_unless_it_is_meant(cells, options, message):
    with pytest.raises(UsageError, match=message):
        table_classes(cells, **options)
    assert table_classes(cells, verbatim_labels=True, **options) == sorted(cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["rust", "scab", "rust scab"], "'rust scab' is taken for one class"),
        (["rust", "scab", "rust, scab"], "data.label_separator=','"),
        (["cat", "cats"], "may be one class in two spellings"),
        (["café", "cafe"], "may be one class in two spellings"),
        (["7", "007"], "may be one class in two spellings"),
        (["1200", "1.200E+03"], "may be one class in two spellings"),
        (["cat", "<b>cat</b>"], "has formatting codes"),
        (["cat", "NA"], "looks like a missing value"),
        ([str(number / 7) for number in range(14)], "14 classes for 24 images"),
    ],
)
def test_what_may_not_be_a_class_is_kept_and_pointed_out(cells, message, capsys):
    assert sorted(table_classes(cells)) == sorted(cells)
    assert message in capsys.readouterr().out


def test_a_group_in_two_spellings_would_leak():
    write_table(["a", "b"], groups=["p1", "P1", "p2"])
    with pytest.raises(UsageError, match="one group in two spellings"):
        Manifest(root="photos").list_files()
    write_table(["a", "b"], groups=["p1", "#REF!"])
    with pytest.raises(UsageError, match="row 3, column group: #REF! is a spreadsheet error"):
        Manifest(root="photos").list_files()


@pytest.mark.parametrize("separator", [" ", ",", ";", "|", "\t", "'"])
def test_a_separator_survives_the_shell(separator):
    job = Application().job(normalise(["data=manifest", f"data.label_separator={separator}"], multirun=False))
    assert job.config["data"]["label_separator"] == separator


def test_a_table_in_another_encoding():
    write_table(["кот", "пёс"])
    path = Path("photos/labels.csv")
    path.write_bytes(path.read_text().encode("cp1251"))
    assert Manifest(root="photos", image_size=16, encoding="cp1251").load().info.classes == ["кот", "пёс"]


def test_class_names_may_be_numbers():
    assert folder_data("2", "10", classes=[2, 10]).info.classes == ["2", "10"]
    assert custom(TensorDataset(torch.zeros(2, 1), torch.arange(2)), classes=[5, 7.5]).info.classes == ["5", "7.5"]
    make_scans("scans")
    info = Masks(root="scans", classes=[1, 2], values={0: 2, 255: 1}).load().info
    assert (info.classes, info.mask_values) == (["1", "2"], [[255], [0]])


@pytest.mark.parametrize(
    ("train", "held"),
    [
        ("seg_train/seg_train/{}", "seg_val/seg_val/{}"),
        ("TrainingSet/{}", "ValidationSet/{}"),
        ("train/train/{}", "val/val/{}"),
        ("{}/train", "{}/valid"),
    ],
)
def test_split_folders_are_not_classes(train, held, capsys):
    data = folder_data(*(layout.format(name) for layout in (train, held) for name in ("forest", "sea")))
    assert data.info.classes == ["forest", "sea"]
    assert [data.val.name(0), len(data.val), len(data.train)] == [held.format("forest") + "/0.png", 8, 8]
    assert "Warning" not in capsys.readouterr().out


def test_a_train_may_be_a_vehicle():
    assert folder_data("bus", "freight_train", "train").info.classes == ["bus", "freight_train", "train"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train_images", "test_images"], "look like splits"),
        (["Cat", "cat", "dog"], "two spellings"),
        (["images", "annotations"], "experiment=segment"),
    ],
)
def test_folders_that_are_not_classes(folders, message):
    with pytest.raises(UsageError, match=message):
        folder_data(*folders)
    assert folder_data(*folders, verbatim_labels=True).info.classes == sorted(folders)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cat", "dog", "test"], "'test' is taken for a class"),
        (["day1/cat", "day1/dog", "day2/cat", "day2/dog"], "each holds the folders cat, dog"),
    ],
)
def test_folders_that_may_not_be_classes(folders, message, capsys):
    folder_data(*folders)
    assert message in capsys.readouterr().out


def test_masks_are_not_taken_for_photos(capsys):
    for name in "benign/0_mask.png", "benign/0_mask_1.png", "malignant/masks/1.png", "benign/face_mask.png":
        write_image(f"set/{name}", np.zeros((20, 20)))
    assert len(folder_data("benign", "malignant/images", val_fraction=0).train) == 9
    assert "3 file(s) look like the masks of other images" in capsys.readouterr().out
    assert len(folder_data(val_fraction=0, verbatim_labels=True).train) == 12


def labels_of(cells, **options):
    write_table(cells)
    data = Manifest(root="photos", multi_label=True, image_size=16, val_fraction=0, **options).load()
    targets = {data.train.name(n): flags for n, flags in enumerate(data.train.targets)}
    return [sorted(np.array(data.info.classes)[targets[f"all/{row}.png"]]) for row in range(len(cells))]


@pytest.mark.parametrize(
    "write",
    [
        lambda names: str(list(np.array(names))),
        lambda names: str(tuple(np.array(names, "S"))),
        lambda names: repr(np.array(names, str)),
        lambda names: str(set(names)),
        lambda names: str(frozenset(names)),
    ],
)
def test_lists_as_python_prints_them(write):
    labels = [["a", "b, c"], [], ["a"]]
    assert labels_of(list(map(write, labels))) == labels


@pytest.mark.parametrize(
    "write",
    [
        str,
        lambda row: str(np.array(row)),
        lambda row: repr(np.array(row, np.float32)),
        lambda row: str(list(np.array(row, bool))),
        lambda row: str(torch.tensor(row)),
        lambda row: " ".join(map(str, row)),
    ],
)
def test_rows_of_flags_give_a_class_for_each_place(write):
    cells = [write(row) for row in ([1, 0, 0], [0, 1, 1], [0, 0, 0])]
    assert labels_of(cells) == [["0"], ["1", "2"], []]
    assert labels_of(cells, classes=["z", "x", "y"]) == [["z"], ["x", "y"], []]


def test_intervals_are_not_lists():
    assert labels_of(["[0,5);[5,9]", "[5,9]x"], label_separator=";") == [["[0,5)", "[5,9]"], ["[5,9]x"]]


def test_class_numbers_are_not_flags():
    assert labels_of(["[0, 1]", str([np.int64(1)]), "[2, 0]"]) == [["0", "1"], ["1"], ["0", "2"]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["[1 0 0]"] * 23 + ["[1 0]"], "row 25.*not 3 zeros and ones"),
        ([str(np.zeros(2000, int))], "abridged"),
        (["[Tag('a'), Tag('b')]"], "not a plain list"),
    ],
)
def test_a_list_that_cannot_be_read_is_refused(cells, message):
    with pytest.raises(UsageError, match=message):
        labels_of(cells)

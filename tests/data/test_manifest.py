from pathlib import Path

import pytest

from tests.support import cli, make_photos, summary, train
from trainkit import UsageError
from trainkit.data.files.manifest import Manifest

CLEAN = "path,label,split\nred/0.png,007,train\nred/1.png,NA,train\nred/2.png,café,val\nred/3.png,café,train\n"


@pytest.fixture(autouse=True)
def photos(in_own_folder):
    make_photos("photos")


def listed(content, **options):
    Path("photos/labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    found = Manifest(root="photos", **options).list_files()
    return list(zip(found.images, map(tuple, found.table["label"]), found.splits, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n,,\r\n"),
        "My photos, 2024,,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label,split", "File Name,LABEL,Split"),
        CLEAN.replace(",", " ,\N{NO-BREAK SPACE}"),
        CLEAN.replace("/", "\\").replace("val\n", "Validation\n"),
        CLEAN.replace("007", '="007"').replace(".png", ""),
        CLEAN + CLEAN,
        f"```csv\n{CLEAN}```\n",
    ],
)
def test_tables_as_spreadsheets_save_them(content):
    expected = [("007", "train"), ("NA", "train"), ("café", "val"), ("café", "train")]
    assert listed(content) == [(f"red/{n}.png", (label,), split) for n, (label, split) in enumerate(expected)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("red/0.png,NA,train", r"row 6, column label: red/0\.png is 007 in row 2"),
        ("red/0.png,007,val", "row 6, column path: .* another split"),
        ("red/4.png,a;b,train", "row 6, column label: is 'a;b' one label or several"),
        ("red/4.png,,train", "row 6, column label: the label is empty"),
        ("red/4.png,a,trian", "row 6, column split: 'trian' is not"),
        ("red/4.png,a,b,train", "row 6: there are more cells"),
        ("red/44.png,a,train", "row 6, column path: there is no file"),
    ],
)
def test_ambiguity_is_refused_with_row_and_column(row, message):
    with pytest.raises(UsageError, match=message):
        listed(CLEAN + row)


def test_several_labels_in_a_cell_on_rows_or_in_columns():
    expected = [("red/0.png", ("a", "b"), None), ("red/1.png", (), None)]
    assert listed("path,tags\nred/0.png,b; a\nred/1.png,", multi_label=True) == expected
    assert listed("path,tags\nred/0.png,b\nred/1.png,\nred/0.png,a", multi_label=True) == expected
    assert listed("path,a,b\nred/0.png,1,1\nred/1.png,0,0", label_column=["a", "b"]) == expected


def test_groups_never_straddle_splits():
    rows = [f"{name}/{n}.png,{name},patient{n}" for name in ("red", "blue") for n in range(10)]
    listed("\n".join(["path,label,group", *rows]))
    data = Manifest(root="photos", image_size=16).load()
    train_groups, val_groups = ({split.name(n)[-5] for n in range(len(split))} for split in (data.train, data.val))
    assert len(val_groups) == 2 and not train_groups & val_groups
    with pytest.raises(UsageError, match="row 3, column group: the group 'g' is in val here and in train in row 2"):
        listed("path,label,split,group\nred/0.png,a,train,g\nred/1.png,b,val,g")


def test_multi_label_training():
    rows = [f"{name}/{n}.png,{name}{'|even' * (n % 2)}" for name in ("red", "blue") for n in range(10)]
    Path("labels.csv").write_text("\n".join(["path,label", *rows]))
    run = train(
        "data=manifest",
        "data.root=photos",
        "data.labels=labels.csv",
        "data.multi_label=true",
        "data.image_size=16",
        "task.mixup=0.2",
    )
    assert summary(run)["best"]["metric"] == "val/average_precision" and summary(run)["best"]["value"] > 0.6


def test_without_a_root_paths_start_in_the_tables_folder():
    rows = [f"{name}/{n}.png,{name}" for name in ("red", "blue") for n in range(10)]
    Path("photos/labels.csv").write_text("\n".join(["path,label", *rows]))
    run = train("data=manifest", "data.labels=photos/labels.csv", "data.image_size=16", "trainer.steps=1")
    assert cli("eval", run) == 0

"""Nothing that is scored has been trained on."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support import cli, load, make_photos, summary, train, write_image
from tests.text.making import labelled, make_encoder, write_csv
from trainkit import Data, Trainer, UsageError
from trainkit.data.files.folder import Folder
from trainkit.data.files.manifest import Manifest
from trainkit.data.text.labelled import LabelledText
from trainkit.tasks import Supervised

PHOTOS = ["data=folder", "model=mlp", "data.root=photos", "data.image_size=16", "trainer.steps=2"]


def names(split):
    return {split.name(index) for index in range(len(split))}


def evaluated(*arguments):
    cli("eval", *arguments, "--save", "rows.csv")
    with Path("rows.csv").open() as file:
        return {row["path"] for row in csv.DictReader(file)}


def shots(name_of, people=20, each=3):
    """Returns each file's path and class."""
    generator = np.random.default_rng(0)
    found = {name_of(person, shot): "ab"[person % 2] for person in range(people) for shot in range(each)}
    for path in found:
        write_image(Path("photos", path), generator.integers(0, 255, (16, 16, 3)))
    return found


def patients(**columns):
    found = shots(lambda person, shot: f"{person}_{shot}.png")
    table = pd.DataFrame({"path": list(found), "label": list(found.values())})
    people = table.path.str.partition("_")[0].astype(int)
    table.assign(**{name: make(people) for name, make in columns.items()}).to_csv("photos/labels.csv", index=False)


def people_in(split):
    return {Path(name).name.partition("_")[0] for name in names(split)}


@pytest.mark.parametrize("column", ["patient_id", "Patient ID", "speaker", "studyId"])
def test_an_identifier_that_repeats_keeps_its_samples_together(column, capsys):
    others = {"image_id": lambda people: people.index, "label_id": lambda people: people % 2}
    patients(**others, **{column: lambda people: people})
    data = Manifest(root="photos", image_size=16).load()
    assert len(data.val) == 12 and not people_in(data.train) & people_in(data.val)
    assert len(set(data.groups_in("val"))) == 4 and f"Grouped by {column}: 60 samples in 20" in capsys.readouterr().out
    data = Manifest(root="photos", image_size=16, group_by="none").load()
    assert people_in(data.train) & people_in(data.val)


def test_an_identifier_gives_way_only_for_a_class_that_it_would_empty(capsys):
    patients(site_id=lambda people: people % 2)
    assert Manifest(root="photos", image_size=16).load().val.class_counts(2) == [6, 6]
    assert "Not grouped by site_id" in capsys.readouterr().out
    patients(patient=lambda people: people * (people % 2))
    data = Manifest(root="photos", image_size=16).load()
    assert data.val.class_counts(2) == [6, 6] and "class a share one patient" in "".join(capsys.readouterr())
    assert all(int(person) % 2 == 0 for person in people_in(data.train) & people_in(data.val))


@pytest.mark.parametrize(
    "options", [{"group_by": "folder"}, {"group_pattern": r"_(\w+)"}, {"group_file": "groups.csv"}]
)
def test_a_group_in_two_letter_cases_is_one(options):
    paths = shots(
        lambda person, shot: "{0}/{1}{2}/{2}_{1}{2}.{3}.png".format("ab"[person % 2], "Pp"[shot % 2], person, shot)
    )
    write_csv("groups.csv", [(path, Path(path).parent.name) for path in paths], ("path", "group"))
    data = Folder(root="photos", image_size=16, **options).load()
    assert len(set(data.groups_in("train"))) == 16 and not people_in(data.train) & people_in(data.val)


def test_paths_in_a_group_file_that_name_no_sample_are_pointed_out(capsys):
    first, second, *_ = shots(lambda person, shot: f"{'ab'[person % 2]}/{person}_{shot}.png")
    write_csv("groups.csv", [(first, "one"), (f"photos/{second}", "one")], ("path", "group"))
    Folder(root="photos", image_size=16, group_file="groups.csv").load()
    assert "1 of its 2 paths name no sample" in "".join(capsys.readouterr())


def test_groups_that_are_too_large_for_the_share_are_named(capsys):
    patients(hospital_id=lambda people: people // 10)
    assert len(Manifest(root="photos", image_size=16).load().val) == 30
    assert "The 2 groups by hospital_id stay whole" in " ".join("".join(capsys.readouterr()).split())


def test_texts_are_grouped_and_folded_as_images_are():
    make_encoder("bert")
    rows = [(f"{text} {n}", label, f"U{n // 3}" if n % 10 else "") for n, (text, label) in enumerate(labelled(90))]
    write_csv("texts/train.csv", rows[:60], ("text", "label", "user_id"))
    write_csv("texts/val.csv", rows[60:], ("text", "label", "user_id"))
    folds = [LabelledText(root="texts", tokenizer="bert", folds=3, fold=fold).load() for fold in (0, 1, 2, "all")]
    assert sum(len(data.val) for data in folds[:3]) == len(folds[3].train) == 90 and folds[3].val is None
    for data in folds[:3]:
        train, val = ({row["user_id"] for row in one.cells(np.arange(len(one)))} for one in (data.train, data.val))
        assert train & val <= {""} and abs(len(data.val) - 30) < 7


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("{label}/{person}_jpg.rf.{shot:032x}.png", {}),
        ("{label}/{person}/{person}_{shot}.png", {"group_by": "folder"}),
        ("{label}/{person}_{shot}.png", {"group_pattern": r"^(\d+)_"}),
        ("{label}/{person}_{shot}.png", {"group_file": "groups.csv"}),
    ],
)
def test_files_are_grouped_by_their_paths(layout, options):
    paths = shots(lambda person, shot: layout.format(label="ab"[person % 2], person=person, shot=shot))
    write_csv("groups.csv", [(path, Path(path).name.partition("_")[0]) for path in paths], ("Path", "Group"))
    data = Folder(root="photos", image_size=16, **options).load()
    assert len(data.val) == 12 and not people_in(data.train) & people_in(data.val)


def test_roboflows_photos_of_one_name_in_two_classes_are_no_copies():
    def path(person, shot):
        is_valid = person in (0, 3) and not shot
        return f"{'valid' if is_valid else 'train'}/{'ab'[person % 2]}/{person // 2}_jpg.rf.{shot:032x}.png"

    paths = shots(path, people=6, each=2)
    data = Folder(root="photos", image_size=16).load()
    assert set(paths) - names(data.train) - names(data.val) == {path(0, 1), path(3, 1)}


def test_a_key_that_groups_nothing_is_refused():
    make_photos("photos")
    for options in {"group_by": "folder"}, {"group_pattern": "patient"}:
        with pytest.raises(UsageError, match=r"No sample, such as blue/0\.png, gets a group"):
            Folder(root="photos", image_size=16, **options).load()
    with pytest.raises(UsageError, match="not a regular expression"):
        Folder(root="photos", image_size=16, group_pattern="*.png").load()


def test_copies_of_scored_samples_do_not_train(capsys):
    make_photos("photos/train", count=4)
    make_photos("photos/test", count=2, seed=1)
    shutil.copy("photos/test/red/0.png", "photos/train/red/copy.png")
    data = Folder(root="photos", image_size=16).load()
    assert "train/red/copy.png" not in names(data.train) | names(data.val) and len(data.train) + len(data.val) == 12
    assert "Left out of training: 1 sample(s)" in capsys.readouterr().out
    shutil.copytree("photos/train/blue", "photos/test/blue", dirs_exist_ok=True)
    with pytest.raises(UsageError, match="All training samples of the class blue are copies"):
        Folder(root="photos", image_size=16).load()


def test_eval_leaves_out_what_the_model_was_trained_on(capsys):
    make_photos("photos")
    shutil.copy(train(*PHOTOS) / "weights/best.pt", "best.pt")
    held_out = evaluated("best.pt")
    assert len(held_out) == 6 and len(load(".", "best.pt")["data"]["samples"]["train"]) == 24
    assert evaluated("best.pt", "data.split_seed=1") == held_out
    write_image("photos/red/new.png", np.zeros((16, 16, 3)))
    capsys.readouterr()
    assert evaluated("best.pt") == held_out | {"red/new.png"}
    assert "Left out: 24 of 31 samples" in capsys.readouterr().out
    shutil.copytree("photos", "other/test")
    assert evaluated("best.pt", "data.root=other") == {f"test/{name}" for name in (*held_out, "red/new.png")}


def test_init_from_never_validates_on_what_any_earlier_run_trained_on():
    make_photos("photos")
    first = train(*PHOTOS)
    held_out = evaluated(first)
    second = train(*PHOTOS, f"init_from={first}", "data.split_seed=1")
    assert evaluated(second) <= held_out
    make_photos("photos", classes=["aqua"], seed=1)
    shutil.rmtree(first)
    third = train(*PHOTOS, f"init_from={second}", "data.split_seed=2")
    now = evaluated(third)
    assert {name for name in now if "aqua" not in name} <= held_out and len(now) >= 6
    shutil.rmtree(second)
    assert cli("resume", third, "trainer.steps=3") == 0 and evaluated(third) == now


def test_init_from_on_a_standard_set():
    first = train("model=mlp", "trainer.steps=1", "data.val_fraction=0.1")
    second = train("model=mlp", "trainer.steps=1", f"init_from={first}")
    assert summary(second)["digests"] == summary(first)["digests"]
    assert cli("resume", second, "trainer.steps=2") == 0


class Rows(torch.utils.data.Dataset):
    def __init__(self, table):
        self.table = table

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.ones(1), torch.ones(1)


@pytest.mark.parametrize("kind", ["pandas", "arrow", "datasets", "dicts"])
def test_a_changed_table_in_a_custom_data_set_stops_a_resume(kind):
    import datasets
    import pyarrow as pa

    def fit(text, steps):
        rows = json.loads(json.dumps([{"text": text, "size": 1.5}] * 4))
        make = {"pandas": pd.DataFrame, "arrow": pa.Table.from_pylist, "datasets": datasets.Dataset.from_list}
        data = Data(Rows(make.get(kind, list)(rows)), batch_size=4)
        Trainer(
            torch.nn.Linear(1, 1), data, task=Supervised({"mse": {"loss": "mse"}}), run_dir="run", steps=steps
        ).fit()

    fit("one", 1)
    fit("one", 2)
    with pytest.raises(UsageError, match="data set has changed"):
        fit("two", 3)


def notes(column, trained, tested):
    """Each training and test row has the given identifier, after a column that numbers the rows."""
    make_encoder("bert")
    rows = iter(enumerate(labelled(len(trained) + len(tested))))
    for split, identifiers in ("train", trained), ("test", tested):
        own = [
            (row, f"{text} {n}", label, one)
            for (row, one), (n, (text, label)) in zip(enumerate(identifiers), rows, strict=False)
        ]
        write_csv(f"notes/{split}.csv", own, ("id", "text", "label", column))
    return LabelledText(root="notes", tokenizer="bert", val_fraction=0)


@pytest.mark.parametrize(("column", "each"), [("patient_id", 3), ("visit_id", 3), ("patient_id", 1)])
def test_a_group_that_the_test_file_has_once_is_left_out_of_training(column, each, capsys):
    source = notes(column, [f"p{n // each}" for n in range(30)], ["p0", "P1", "p77"])
    data = source.load()
    trained = {row[column] for row in data.train.cells(np.arange(len(data.train)))}
    assert len(data.train) == 30 - 2 * each and len(data.test) == 3 and not trained & {"p0", "p1"}
    assert f"Left out of training: {2 * each} sample" in capsys.readouterr().out
    source.group_by = "none"
    assert len(source.load().train) == 30


def test_splits_that_share_most_groups_stay_as_they_are_with_a_warning(capsys):
    data = notes("user_id", [f"u{n // 3}" for n in range(30)], [f"u{n}" for n in range(8)]).load()
    assert len(data.train) == 30 and "8 validation or test sample(s) share their user_id" in "".join(
        capsys.readouterr()
    )


def test_numbers_that_start_again_in_each_split_leave_nothing_out():
    assert len(notes("ticket_id", range(30), range(3)).load().train) == 30
    patients(split=lambda people: np.where(people < 18, "train", "test"), photo_id=lambda people: people.index % 54)
    assert len(Manifest(root="photos", image_size=16, val_fraction=0).load().train) == 54

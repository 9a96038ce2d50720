import csv
import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn import metrics

import trainkit
from tests import toys
from tests.data.shards.making import write_parquet
from tests.support import assert_same, assert_same_run, cli, command, load, rows, train, write_image
from trainkit import Interrupted, UsageError
from trainkit.data.files.regression import Regression
from trainkit.outputs.values import Values

REGRESS = ["experiment=regress", "data.root=photos", "data.image_size=8", "data.batch_size=16", "model=mlp"]
REGRESS += ["trainer.precision=fp32", "optimizer.groups.backbone.lr_scale=1"]
NAN = math.nan


def make_numbers(count=60):
    """The weight follows the red, and the year the green. A third of the years are missing."""
    generator = np.random.default_rng(0)
    lines = ["id;Image;weight;year;remark"]
    for number, (red, green) in enumerate(generator.integers(0, 200, (count, 2))):
        write_image(f"photos/{number}.png", generator.integers(0, 30, (10, 14, 3)) + np.array([red, green, 0]))
        year = 1900 + green // 2 if number % 3 else ""
        lines.append(f"{number};{number}.png;{red / 1e4:.4f};{year};fine".replace("g;0.", "g;0,"))
    Path("photos/measured.csv").write_text("\n".join(lines))


def read(cells, delimiter=";", **options):
    for number in range(len(cells)):
        write_image(f"photos/{number}.png", np.full((4, 4, 3), number))
    with Path("photos/labels.csv").open("w", newline="", encoding="utf-8") as file:
        table = [(f"{number}.png", cell, 1) for number, cell in enumerate(cells)]
        csv.writer(file, delimiter=delimiter).writerows([("path", "size", "other"), *table])
    return Regression(root="photos", val_fraction=0, image_size=4, **options).load().train.targets[:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,5", "-0,25", "3", ""], {}, [1.5, -0.25, 3, NAN]),
        (["1,5", "1,234", "1.234", "1.234,5"], {}, [1.5, 1.234, 1234, 1234.5]),
        (["1.5", "1,234", "1.234", "1,234.5"], {"delimiter": ","}, [1.5, 1234, 1.234, 1234.5]),
        (["12.345", "1.500"], {"delimiter": ","}, [12.345, 1.5]),
        (["0,123", "1,500"], {}, [0.123, 1.5]),
        (["1,234", "2"], {"decimal": "point"}, [1234, 2]),
        (["1 234,5", "1\u202f000", "−2", "1,5E-3", ",5", "1'000"], {}, [1234.5, 1000, -2, 0.0015, 0.5, 1000]),
        (["NA", "#N/A", "nan", "-", "0", "7"], {}, [NAN, NAN, NAN, NAN, 0, 7]),
    ],
)
def test_numbers_as_people_write_them(cells, options, expected):
    assert read(cells, **options) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["2", "1,234"], {}, "row 3, column size: is 1,234 1.234 or 1234"),
        (["1.234", "2"], {}, "Set data.decimal"),
        (["1,5", "2.5", "1,234"], {}, "Set data.decimal"),
        (["1", "2", "3 kg"], {}, "row 4, column size: '3 kg' is not a number"),
        (["$1,200", "2.5 kg", "3%"], {}, "row 2, column size: .* Write one without a unit"),
        (["1", "2", "inf"], {}, "'inf' is not a number"),
        (["1", "2", "1e99"], {}, "Use a larger unit"),
        (["1", "2", "#DIV/0!"], {}, "is not a number"),
        (["1.5", "2"], {"decimal": "comma"}, "not a number with data.decimal=comma"),
        (["1", "2"], {"targets": "sise"}, "Did you mean size"),
    ],
)
def test_a_doubtful_number_is_named(cells, options, message):
    with pytest.raises(UsageError, match=message):
        read(cells, **options)


def test_scores_predictions_and_exports_have_the_tables_units(capsys):
    make_numbers()
    run = train(*REGRESS, "trainer.steps=80", "data.val_fraction=0.4", "eval.every=null", "checkpoint.every=null")
    assert "targets from weight, year. Not used: id, remark." in capsys.readouterr().out
    logged = rows(run)[-1]
    cli("eval", run, "--save", "val.csv")
    cli("predict", run, "photos", "--output", "all.csv")
    predicted = {Path(row["path"]).name: row for row in csv.DictReader(Path("all.csv").read_text().splitlines())}
    saved = list(csv.DictReader(Path("val.csv").read_text().splitlines()))
    table = {
        row["Image"]: row for row in csv.DictReader(Path("photos/measured.csv").read_text().splitlines(), delimiter=";")
    }
    for name in "weight", "year":
        known = [row["path"] for row in saved if table[row["path"]][name]]
        assert known == [row["path"] for row in saved if row[f"actual_{name}"]]
        pairs = [[float(source[path][name].replace(",", ".")) for path in known] for source in (table, predicted)]
        assert logged[f"val/mae/{name}"] == pytest.approx(metrics.mean_absolute_error(*pairs), rel=1e-3)
        assert logged[f"val/rmse/{name}"] == pytest.approx(metrics.root_mean_squared_error(*pairs), rel=1e-3)
        assert 0.9 < logged[f"val/r2/{name}"] == pytest.approx(metrics.r2_score(*pairs), rel=1e-3)

    page = (run / "report.html").read_text()
    assert "year: predicted against actual" in page and "Largest errors" in page and "data:image/" in page
    cli("export", run, "--with-preprocessing", "--output", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (values,) = session.run(["values"], {"pixels": np.asarray(Image.open("photos/3.png"))[None]})
    names = json.loads(session.get_modelmeta().custom_metadata_map["targets"])
    assert dict(zip(names, values[0], strict=True)) == pytest.approx(
        trainkit.load(run)("photos/3.png"), abs=1e-4, rel=1e-4
    )


def test_a_large_target_does_not_hide_an_exports_error_in_a_small_one(monkeypatch):
    make_numbers(12)
    run = train(*REGRESS, "trainer.steps=2")
    exported = Values.exported

    def wrong_in_the_file(output, raw):
        values = exported(output, raw)["values"]
        return {"values": values + torch.tensor([0.005, 0.0]) * torch.compiler.is_exporting()}

    monkeypatch.setattr(Values, "exported", wrong_in_the_file)
    with pytest.raises(trainkit.TrainingError, match=r"differs from the original by 0\.005"):
        cli("export", run, "--output", "model.pt2")
    assert not Path("model.pt2").exists()


def test_missing_targets_weigh_nothing_however_the_batch_is_divided_or_broken():
    make_numbers(30)
    common = [*REGRESS, "trainer.steps=6", "data.flip=true", "data.color_jitter=0.1", "optimizer=sgd"]
    common += ["+hooks.mishap._target_=tests.toys.Mishap"]
    whole = train(*common)
    command("train", *common, "trainer.processes=2", "trainer.micro_batch_size=1", "run.dir=divided")
    assert_same(load("divided")["model"], load(whole)["model"], 1e-6)
    assert rows("divided")[-1] == pytest.approx(rows(whole)[-1], rel=1e-4)
    toys.arm()
    with pytest.raises(Interrupted):
        train(*common, "run.dir=broken")
    assert_same_run(train(*common, "run.dir=broken"), whole)


def test_an_audit_finds_a_slipped_comma_and_excluding_it_mends_the_scale(backbone):
    make_numbers()
    table = Path("photos/measured.csv")
    table.write_text(table.read_text().replace(";7.png;0,0", ";7.png;"))
    data = ["data=regression", "task=regression", "data.root=photos/measured.csv", "data.image_size=16"]
    data += [f"model.name={backbone}", "data.val_fraction=0"]
    cli("audit", *data)
    first = next(csv.DictReader(Path("audit.csv").read_text().splitlines()))
    assert (first["path"], first["issue"]) == ("7.png", "label")
    Path("audit.csv").write_text("path\n7.png")
    run = train("experiment=probe", *data, "data.exclude=audit.csv", "trainer.steps=100")
    assert load(run)["output"]["stds"][0] < 0.01
    weight = float(table.read_text().splitlines()[1].split(";")[2].replace(",", "."))
    assert trainkit.load(run)("photos/0.png")["weight"] == pytest.approx(weight, abs=0.003)


def test_results_never_replace_the_table():
    make_numbers(12)
    run = train(*REGRESS, "trainer.steps=1")
    for arguments in ["predict", run, "photos", "--output"], ["eval", run, "--save"]:
        with pytest.raises(UsageError, match=r"may be the model's data|would be lost"):
            cli(*arguments, "photos/measured.csv")
    write_parquet("photos/measured.parquet", {"path": ["0.png", "1.png"], "weight": [1.0, 2.0]})
    for table in "measured.csv", "measured.parquet":
        with pytest.raises(UsageError, match="lists images"):
            cli("audit", f"data.root=photos/{table}")


def test_init_from_matches_targets_by_name():
    make_numbers(12)
    first = train(*REGRESS, "trainer.steps=1")
    second = train(
        *REGRESS, "trainer.steps=1", "optimizer.lr=1e-12", f"init_from={first}", "data.targets=[year,weight]"
    )
    before, after = (list(load(run)["model"].values())[-2] for run in (first, second))
    assert_same(after, before.flip(0), 1e-6)


def test_ids_and_dates_are_no_targets_and_thousands_are_pointed_out(capsys):
    make_numbers(2)
    Path("photos/measured.csv").write_text("path;PatientID;day;w\n0.png;1;01.03.2024;1.250\n1.png;2;02.03.2024;1,5")
    assert Regression(root="photos", val_fraction=0, image_size=4).load().info.target_names == ["w"]
    assert "1.250 is read as 1250" in " ".join("".join(capsys.readouterr()).split())


def test_a_numbered_person_is_a_group_and_no_target():
    make_numbers(8)
    lines = [f"{n}.png,{n // 2},{n},{n}" for n in range(8)]
    Path("photos/measured.csv").write_text("\n".join(["path,Patient,age,age", *lines]))
    data = Regression(root="photos", image_size=4).load()
    assert data.info.target_names == ["age", "age_2"] and len(data.val) == 2 and len(set(data.groups_in("val"))) == 1
    begun = dataclasses.replace(data.info, target_names=["Patient", "age_2"])  # a resumed run keeps its own
    assert Regression(root="photos", image_size=4, continued=begun).load().info.target_names == ["Patient", "age_2"]


def test_a_table_of_images_keeps_its_rows_and_columns():
    make_numbers(20)
    run = train(*REGRESS, "data.targets=[weight]", "trainer.epochs=1")
    model = trainkit.load(run)
    Path("photos/damaged.png").write_text("no image")
    Path("photos/new.tsv").write_text("id\tfile\na\tdamaged.png\nb\t3.png\nc\tgone.png\nd\t\ne\t1\n")
    assert cli("predict", run, "photos/new.tsv", "--output", "out.csv") == 1
    header, *found = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["id", "file", "weight", "problem"]
    assert [(row[0], bool(row[3])) for row in found] == [(name, name in "acd") for name in "abcde"]
    expected = [model(f"photos/{number}.png")["weight"] for number in (3, 1)]
    assert [float(row[2]) for row in found if row[2]] == pytest.approx(expected, rel=1e-4)
    assert model({"path": ["photos/3.png", "gone.png"]}) == [{"weight": expected[0]}, None]
    Path("bare.csv").write_text("photos/1.png\nphotos/2.png\n")
    with pytest.raises(UsageError, match="has no column path"):
        model("bare.csv")

    assert cli("eval", run, "data.labels=measured.csv", "--save", "saved.csv") == 0
    for row in csv.DictReader(Path("saved.csv").read_text().splitlines()):
        assert (row["path"], int(row["row"]), row["remark"]) == (f"{row['id']}.png", int(row["id"]) + 2, "fine")
        assert float(row["data_weight"].replace(",", ".")) == pytest.approx(float(row["actual_weight"]))

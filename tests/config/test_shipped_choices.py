"""Every `data=` and `experiment=` in conf/ trains with only its required keys, on a small model and offline."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf
from torchvision import datasets

from tests.audio.making import make_clips, make_whisper
from tests.data.shards.making import make_tars, write_parquet
from tests.data.test_benchmarks import md5, write_idx
from tests.detection.making import export
from tests.photos.making import make_backbone
from tests.support import ROOT, make_photos, make_scans, summary, train
from tests.text import making as text

SMALL_TIMM = "model.name=test_resnet model.pretrained=false"
SMALL_GPT = "model.width=16 model.layers=1 model.heads=2 task.max_tokens=2"
SEGMENT = f"experiment=segment data.root=scans {SMALL_TIMM} model.width=4"
DETECT = f"experiment=detect data.root=boxes {SMALL_TIMM} model.width=4"
REGRESS = f"experiment=regress data.root=photos {SMALL_TIMM}"
CLASSIFY_TEXT = "experiment=text_classify model.name=encoder"
NER = "experiment=ner model.name=encoder"
CHAT = "experiment=sft model.name=decoder task.max_tokens=2"
DPO = "experiment=dpo model.name=decoder task.max_tokens=2"

# A choice that is not here gets no further override. The data's optional keys keep their defaults.
NEEDS = {
    "data=audio": "experiment=audio model.name=whisper data.root=clips",
    "data=pairs": "experiment=embed model.name=encoder data.root=labelled.csv",
    "experiment=audio": "model.name=whisper data.root=clips",
    "experiment=embed": "model.name=encoder data.root=labelled.csv",
    "data=boxes": DETECT,
    "data=chat_shards": f"{CHAT} data.root=chat_shards",
    "data=chats": f"{CHAT} data.root=chats.jsonl",
    "data=corpus": f"experiment=char_gpt {SMALL_GPT} data.root=book.txt",
    "data=corpus_shards": f"experiment=char_gpt {SMALL_GPT} data.root=text_shards",
    "data=custom": "data.train._target_=tests.toys.points model=mlp",
    "data=entities": f"{NER} data.root=tagged.conll",
    "data=entity_shards": f"{NER} data.root=entity_shards",
    "data=folder": f"data.root=photos model=timm {SMALL_TIMM}",
    "data=labelled_text": f"{CLASSIFY_TEXT} data.root=labelled.csv",
    "data=labelled_text_shards": f"{CLASSIFY_TEXT} data.root=text_shards",
    "data=manifest": f"model=timm {SMALL_TIMM}",
    "data=masks": SEGMENT,
    "data=preferences": f"{DPO} data.root=pairs.jsonl",
    "data=regression": REGRESS,
    "data=shards": f"data.root=shards model=timm {SMALL_TIMM}",
    "experiment=char_gpt": f"{SMALL_GPT} data.root=book.txt",
    "experiment=cifar10": "data.batch_size=4",  # it drops a batch that is not full
    "experiment=detect": DETECT,
    "experiment=distill": "task.teacher=teacher",
    "experiment=dpo": f"{DPO} data.root=pairs.jsonl",
    "experiment=finetune": f"data.root=photos {SMALL_TIMM}",
    "experiment=imagenet_resnet50_v1": "data.root=photos model.name=shufflenet_v2_x0_5 data.workers=0",
    "experiment=imagenet_resnet50_v2": "data.root=photos model.name=shufflenet_v2_x0_5 data.workers=0",
    "experiment=ner": f"{NER} data.root=tagged.conll",
    "experiment=probe": "data.root=photos model.name=backbone",
    "experiment=regress": REGRESS,
    "experiment=segment": SEGMENT,
    "experiment=sft": f"{CHAT} data.root=chats.jsonl",
    "experiment=text_classify": f"{CLASSIFY_TEXT} data.root=labelled.csv",
}
CHOICES = [
    f"{group}={file.stem}" for group in ("data", "experiment") for file in sorted(ROOT.glob(f"conf/{group}/*.yaml"))
]


def write_cifar(source, patch):
    folder = Path("datasets", source.base_folder)
    folder.mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (10, 3072), np.uint8)
    (folder / "batch").write_bytes(pickle.dumps({"data": pixels, "labels": [0, 1] * 5}))
    (folder / "meta").write_bytes(pickle.dumps({"names": ["a", "b"]}))
    for name in "train_list", "test_list":
        patch.setattr(source, name, [["batch", md5(folder / "batch")]])
    patch.setattr(source, "meta", {"filename": "meta", "key": "names", "md5": md5(folder / "meta")})


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("inputs"))
        names = [path.relative_to(Path.cwd() / "photos") for path in make_photos("photos", count=5).rglob("*.png")]
        text.write_csv("labels.csv", [(f"photos/{name}", name.parent) for name in names], ("path", "label"))
        text.write_csv("photos/sizes.csv", [(name, f"{name.stem}.5") for name in names], ("path", "size"))
        make_scans("scans", count=5)
        export("boxes", "roboflow coco")
        make_tars("shards", sizes=(5,) * 5)
        make_backbone("backbone")
        make_clips("clips", count=4)
        make_whisper("whisper")
        text.make_texts(Path())
        text.make_encoder("encoder")
        text.make_decoder("decoder")
        for shard in range(5):
            texts, labels = zip(*text.labelled(seed=shard), strict=True)
            write_parquet(f"text_shards/{shard}.parquet", {"text": texts, "label": labels})
            write_parquet(f"chat_shards/{shard}.parquet", {"messages": text.chats(4, shard)})
            tokens, tags = zip(*text.tagged(4, shard), strict=True)
            write_parquet(f"entity_shards/{shard}.parquet", {"tokens": tokens, "tags": tags})
        write_cifar(datasets.CIFAR10, patch)
        write_cifar(datasets.CIFAR100, patch)
        for name in "MNIST", "FashionMNIST":
            Path("datasets", name, "raw").mkdir(parents=True)
            write_idx(Path("datasets", name, "raw"))
        train("model=mlp", "trainer.steps=1", "run.dir=teacher")
        yield Path.cwd()


@pytest.mark.parametrize(
    "choice", ["experiment=segment", "experiment=detect", "experiment=audio probe=false", "experiment=embed"]
)
def test_it_overfits_a_batch(choice, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    overrides = dict.fromkeys([*choice.split(), *NEEDS[choice.split()[0]].split()])
    few = ["trainer.overfit_batches=1", "data.batch_size=3", "trainer.steps=1", "schedule.warmup=null"]
    assert summary(train(*overrides, *few, f"run.dir={tmp_path}/run"))["result"]["samples"] == {"val": 3}


@pytest.mark.parametrize("choice", CHOICES)
def test_it_trains_with_only_its_required_keys(choice, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    overrides = dict.fromkeys([choice, *NEEDS.get(choice, "").split()])
    run = train(*overrides, "trainer.steps=1", "schedule.warmup=null", f"run.dir={tmp_path}/run")
    assert summary(run)["status"] == "finished"


@pytest.mark.parametrize("recipe", sorted((ROOT / "conf/experiment").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_evaluates_often_enough_for_a_curve(recipe):
    assert OmegaConf.load(recipe).eval.at_least >= 3

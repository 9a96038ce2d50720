"""The runs that are stored for a format, and their inputs."""

import json

import numpy as np
from PIL import Image

from tests.detection import making as detection
from tests.photos.making import make_backbone
from tests.support import write_image
from tests.text import making as text

COMMON = "train run.dir=run trainer.device=cpu trainer.threads=1 log.every=4steps"
SMALL = "checkpoint.keep=1 ~hooks.tensorboard"
CNN = "model.channels=[3] model.pool_after=[1] model.grid=2 model.hidden=0"
# Adam would magnify the rounding of another CPU wherever a gradient is nearly zero.
STEADY = "optimizer=sgd optimizer.lr=0.02 trainer.precision=fp32 schedule.warmup=null"
OWN = "tests.compatibility.components"

# Every run stops in the middle of an epoch, after an evaluation, and has at least three steps to go.
RECIPES = {
    "digits": {
        "command": f"""{COMMON} {CNN} trainer.epochs=3 data.batch_size=256 data.crop_padding=1 data.erase=0.2
            task.mixup=0.2 schedule.warmup=2steps +hooks=[ema,early_stop] hooks.ema.decay=0.9
            hooks.tensorboard.pictures=false""",
        "stopped_at": 8,
        "predict": ["photos/red", "--output", "labels.csv"],
    },
    "folder": {
        "command": f"""{COMMON} {CNN} checkpoint.keep=1 hooks.tensorboard.pictures=false trainer.epochs=3
            data=folder data.root=photos data.image_size=8 data.batch_size=5 data.val_fraction=0.3
            data.color_jitter=0.2 optimizer=adamw optimizer.lr=0.02 eval.save=[prediction]""",
        "stopped_at": 6,
        "predict": ["photos", "--output", "labels.jsonl"],
    },
    # No evaluation can improve by 10, so the rate falls and the run stops early at the same steps on any CPU.
    "table": {
        "command": f"""{COMMON} {SMALL} {CNN} trainer.epochs=9 data=manifest data.root=photos data.labels=labels.csv
            data.multi_label=true data.image_size=8 data.batch_size=5 data.val_fraction=0.25
            optimizer=muon monitor.metric=val/loss
            schedule=plateau schedule.patience=2 schedule.gamma=0.5 schedule.min_delta=10
            +hooks=[early_stop] hooks.early_stop.patience=4 hooks.early_stop.min_delta=10""",
        "stopped_at": 10,
        "predict": ["photos", "--output", "labels.csv"],
        "tolerance": 2e-3,  # Muon computes in bf16 only on a CPU that has it
    },
    "masks": {
        "command": f"""{COMMON} {SMALL} trainer.epochs=4 data=masks data.root=scans data.image_size=12
            data.resolution=16 data.batch_size=2 data.val_fraction=0.3 data.color_jitter=0.2 task=segmentation
            model=custom model._target_={OWN}.Segmenter optimizer=adamw optimizer.lr=0.05 schedule=poly""",
        "stopped_at": 7,
        "predict": ["scans/images/0.png", "scans/images/1.png", "--output", "masks"],
        "trust": True,
    },
    # The first steps overflow in fp16, so a run that lost its scaler's state would skip steps again.
    "stream": {
        "command": f"""{COMMON} {SMALL} trainer.steps=16 eval.every=4steps trainer.precision=fp16 data=custom
            data.train._target_={OWN}.Points +data.train.count=13 +data.val._target_={OWN}.Points +data.val.count=10
            data.batch_size=2 model=mlp model.hidden=[6] model.dropout=0.2 optimizer.lr=0.01""",
        "stopped_at": 9,
        "predict": [],
        "trust": True,
        "tolerance": 2e-3,
    },
    "sweep": {
        "command": f"""{COMMON} {SMALL} -m trainer.epochs=3 data=folder data.root=photos data.image_size=4
            data.batch_size=4 data.folds=3 data.fold=0,1,2 model=mlp model.hidden=[2] model.dropout=0.1
            optimizer.lr=0.02""",
        "stopped_at": 6,
        "predict": ["photos/red", "--output", "labels.csv"],
    },
    "boxes": {
        "command": f"""{COMMON} {SMALL} {STEADY} experiment=detect data.root=boxes trainer.epochs=3 eval.every=1epochs
            data.image_size=64 data.train_size=48 data.batch_size=4 model.name=test_resnet model.pretrained=false
            model.width=4 +model.options={{channels:[2,2,2,2],stem_width:4}} task.max_boxes=2""",
        "stopped_at": 5,
        "predict": ["boxes/valid", "--output", "boxes.jsonl"],
    },
    "numbers": {
        "command": f"""{COMMON} {SMALL} {STEADY} {CNN} trainer.epochs=3 data=regression task=regression
            data.root=photos data.labels=numbers.csv data.image_size=8 data.batch_size=5 data.val_fraction=0.3""",
        "stopped_at": 6,
        "predict": ["photos/red", "--output", "values.csv"],
    },
    "probe": {
        "command": f"""{COMMON} {SMALL} experiment=probe data.root=photos model.name=./backbone data.image_size=32
            data.batch_size=5 data.val_fraction=0.3 trainer.steps=12 eval.every=4steps""",
        "stopped_at": 6,
        "predict": ["photos/red", "--output", "labels.csv"],
    },
    "gan": {
        "command": f"""{COMMON} {SMALL} {STEADY} experiment=gan data.root=photos data.image_size=8 data.batch_size=5
            data.val_fraction=0.3 model.width=2 task.width=2 task.latent=3 trainer.steps=12 eval.every=4steps
            hooks.ema=null""",
        "stopped_at": 6,
        "predict": ["2", "--output", "samples"],
    },
    "texts": {
        "command": f"""{COMMON} {SMALL} {STEADY} experiment=text_classify data.root=labelled.csv model.name=./encoder
            data.batch_size=14 trainer.epochs=3""",
        "stopped_at": 6,
        "predict": ["a small owl", "my red saw", "--output", "labels.jsonl"],
    },
    "corpus": {
        "command": f"""{COMMON} {SMALL} {STEADY} experiment=char_gpt data.root=book.txt data.max_length=16
            model.width=8 model.layers=1 model.heads=2 task.max_tokens=4 trainer.steps=12 eval.every=4steps""",
        "stopped_at": 6,
        "predict": ["the ", "--temperature", "0", "--output", "texts.jsonl"],
    },
    "chats": {
        "command": f"""{COMMON} {SMALL} {STEADY} experiment=sft data.root=chats.jsonl model.name=./decoder model.lora=2
            task.max_tokens=4 data.batch_size=9 trainer.steps=12 eval.every=4steps""",
        "stopped_at": 6,
        "predict": ["a small owl", "--output", "answers.jsonl"],
    },
}

# Stored after 4 and after 8 steps. Its model is in no module but the run's own copy.
SHARDED = f"""{COMMON} {SMALL} trainer.processes=2 trainer.parallel=fsdp schedule=constant data.batch_size=32
    model=custom model._target_=own_model.Net optimizer=adamw"""
OWN_MODEL = """from torch import nn


class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Flatten(), nn.Linear(64, 6), nn.GELU(), nn.Linear(6, num_classes))
"""


def write_inputs(root):
    _write_images(root)
    numbers = [
        f"{name}/{index}.png;{100 * rank + index},5;{index % 3 or ''}"
        for rank, name in enumerate(["red", "green"])
        for index in range(8)
    ]
    (root / "numbers.csv").write_text("\n".join(["path;weight;count", *numbers]) + "\n")
    scenes = detection.scenes(val=3)
    for scene in scenes:
        scene.pixels = scene.pixels // 64 * 64  # noise would make the files large
    detection.export(root / "boxes", "roboflow coco", scenes)
    make_backbone(root / "backbone")
    text.make_texts(root)
    text.make_encoder(root / "encoder")
    text.make_decoder(root / "decoder")


def _write_images(root):
    generator = np.random.default_rng(0)
    table = ["path,tags,group"]
    for channel, name in enumerate(["red", "green", "blue"]):
        for index in range(8):
            path = root / "photos" / name / f"{index}.png"
            pixels = generator.integers(0, 8, (*generator.integers(9, 15, 2), 3)) * 20
            pixels[..., channel] += 80
            write_image(path, pixels)
            if name == "red" and index % 2:  # 12 bits in 16, so that any other scaling shows
                Image.fromarray((pixels[..., 0] * 16).astype(np.uint16)).save(path)
            tags = f"{name};round" if index % 3 == 0 else name
            table.append(f"{name}/{index}.png,{tags},{name}-{index // 2}")
    (root / "labels.csv").write_text("\n".join(table) + "\n")
    for index in range(7):
        height, width = generator.integers(14, 22, 2)
        labels = np.tile((np.arange(width) // 5 + index) % 3, (height, 1))
        pixels = np.eye(3)[labels] * 120 + generator.integers(0, 4, (height, width, 3)) * 30
        write_image(root / "scans" / "images" / f"{index}.png", pixels)
        write_image(root / "scans" / "masks" / f"{index}.png", np.array([0, 100, 200])[labels])
    (root / "points.json").write_text(json.dumps(generator.uniform(-10, 10, (4, 4)).round(2).tolist()) + "\n")

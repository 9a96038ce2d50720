"""Scenes of coloured rectangles, saved in the layouts that labelling tools export."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from tests.support import write_image

COLOURS = {"blue": (30, 30, 230), "green": (30, 230, 30), "red": (230, 30, 30)}
YOLO_NAMES = ["red", "unused", "blue", "green"]
COCO_IDS = {"red": 17, "blue": 3, "green": 90}
TINY_DATA = ["data.image_size=64", "data.train_size=48", "data.batch_size=6"]
TINY = ["experiment=detect", *TINY_DATA, "model.name=test_resnet", "model.pretrained=false", "model.width=16"]
TINY += ["trainer.epochs=null", "trainer.precision=fp32", "schedule.warmup=null", "hooks.tensorboard=null"]


@dataclass
class Scene:
    name: str
    split: str
    pixels: np.ndarray
    boxes: list
    """Of (name, left, top, right, bottom)."""

    height = property(lambda self: self.pixels.shape[0])
    width = property(lambda self: self.pixels.shape[1])


def scenes(train=12, val=5, seed=0):
    """The rectangles of an image never overlap, and the first image of each split has none."""
    generator = np.random.default_rng(seed)
    made = []
    for split, count in ("train", train), ("val", val):
        for index in range(count):
            height, width = generator.integers(70, 110, 2).tolist()
            pixels = generator.integers(90, 130, (height, width, 3))
            boxes = []
            for half, name in enumerate(generator.choice(list(COLOURS), 2).tolist() if index else []):
                left, top = half * width // 2 + int(generator.integers(8)), int(generator.integers(height - 40))
                right, bottom = left + int(generator.integers(16, 27)), top + int(generator.integers(16, 40))
                pixels[top:bottom, left:right] = COLOURS[name]
                boxes.append((name, left, top, right, bottom))
            made.append(Scene(f"{split[0]}{index:02}", split, pixels, boxes))
    return made


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def yolo_text(scene):
    sides = np.array([scene.width, scene.height] * 2)
    lines = []
    for name, left, top, right, bottom in scene.boxes:
        shares = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]) / sides
        lines.append(f"{YOLO_NAMES.index(name)} " + " ".join(f"{share:.6f}" for share in shares))
    return "\n".join(lines)


def voc_text(scene, size=None):
    width, height = size or (scene.width, scene.height)
    lines = [
        "<annotation><filename>stale.jpg</filename>",
        f"<size><width>{width}</width><height>{height}</height></size>",
    ]
    for name, *corners in reversed(scene.boxes):
        box = "".join(f"<{tag}>{n}</{tag}>" for tag, n in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))
        lines.append(f"<object><name>{name}</name><difficult>0</difficult><bndbox>{box}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def coco_document(chosen, prefix=""):
    """With an unused parent that is called as a class, as Roboflow has it."""
    categories = [{"id": 0, "name": "red"}, *({"id": number, "name": name} for name, number in COCO_IDS.items())]
    images, annotations = [], []
    for number, scene in enumerate(chosen):
        image = {"id": 7 * number, "file_name": f"{prefix}{scene.name}.png"}
        images.append(image | {"width": scene.width, "height": scene.height})
        for name, left, top, right, bottom in scene.boxes:
            box = [left, top, right - left, bottom - top]
            entry = {"id": len(annotations) + 1, "image_id": image["id"], "category_id": COCO_IDS[name]}
            annotations.append(entry | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    return {"images": images[::-1], "categories": categories, "annotations": annotations}


# The folder of the images, and the label file. `Split` is capitalised, and `valid` is Roboflow's word.
LAYOUTS = {
    "roboflow yolo": ("{valid}/images", "{valid}/labels/{name}.txt"),
    "roboflow darknet": ("{valid}", "{valid}/{name}.txt"),
    "roboflow coco": ("{valid}", "{valid}/_annotations.coco.json"),
    "roboflow voc": ("{valid}", "{valid}/{name}.xml"),
    "splits inside yolo": ("images/{split}", "labels/{split}/{name}.txt"),
    "cvat yolo": ("obj_{Split}_data", "obj_{Split}_data/{name}.txt"),
    "cvat coco": ("images/{Split}", "annotations/instances_{Split}.json"),
    "cvat voc": ("JPEGImages", "Annotations/{name}.xml"),
    "original coco": ("{split}2017", "annotations/instances_{split}2017.json"),
    "label studio yolo": ("images", "labels/{name}.txt"),
    "label studio coco": ("images", "result.json"),
    "label studio voc": ("images", "Annotations/{name}.xml"),
}


def export(root, layout, made=None):
    root, made = Path(root).absolute(), made or scenes()
    by_label_file = {}
    for scene in made:
        words = {"split": scene.split, "Split": scene.split.title(), "valid": scene.split.replace("val", "valid")}
        folder, label_file = (pattern.format(name=scene.name, **words) for pattern in LAYOUTS[layout])
        write_image(root / folder / f"{scene.name}.png", scene.pixels)
        by_label_file.setdefault(root / label_file, []).append(scene)
    for path, chosen in by_label_file.items():
        if path.suffix == ".json":
            prefix = "..\\..\\label-studio\\media\\upload\\1\\" * (layout == "label studio coco")
            write(path, json.dumps(coco_document(chosen, prefix)))
        elif chosen[0].boxes or "roboflow" in layout:  # some tools write no file for a background image
            write(path, (yolo_text if path.suffix == ".txt" else voc_text)(chosen[0]))
    for name, text in _other_files(layout, made).items():
        write(root / name, text)
    return root


def _other_files(layout, made):
    def listed(split, pattern):
        return "".join(pattern.format(scene.name) + "\n" for scene in made if scene.split == split)

    names = "\n".join(YOLO_NAMES)
    return {
        "roboflow yolo": {
            "data.yaml": f"train: C:\\Users\\x\\train\\images\nval: ../valid/images\nnc: 4\nnames: {YOLO_NAMES}",
            "README.roboflow.txt": "Exported.",
        },
        "roboflow darknet": {"train/_darknet.labels": names, "valid/_darknet.labels": names},
        "splits inside yolo": {
            "mine.yml": "path: /content/x\ntrain: images/train\nval: images/val\ntest:\nnames:\n"
            + "".join(f"  {number}: {name}\n" for number, name in enumerate(YOLO_NAMES))
        },
        "cvat yolo": {
            "obj.names": names,
            "obj.data": "classes = 4",
            "Train.txt": listed("train", "data/obj_Train_data/{}.png"),
            "Val.txt": listed("val", "data/obj_Val_data/{}.png"),
        },
        "cvat voc": {
            "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::",
            "ImageSets/Main/train.txt": listed("train", "{}"),
            "ImageSets/Main/val.txt": listed("val", "{}"),
            "ImageSets/Main/trainval.txt": listed("train", "{}") + listed("val", "{}"),
            "ImageSets/Main/red_train.txt": listed("train", "{} -1"),
        },
        "original coco": {"annotations/captions_val2017.json": json.dumps({"images": [], "annotations": [{}]})},
        "label studio yolo": {"classes.txt": names, "notes.json": '{"categories": []}'},
    }.get(layout, {})


SMALL = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "d_model": 32}
SMALL |= {"num_queries": 8, "dropout": 0.0, "num_labels": 5}


def published(kind):
    """A tiny model of transformers, in a folder."""
    import transformers

    torch.manual_seed(0)
    stages = ["stage2", "stage3", "stage4"] if kind == "rt_detr" else ["stage4"]
    sizes = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4, "out_features": stages}
    if kind == "rt_detr":
        own = {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        config = transformers.RTDetrConfig(backbone_config=transformers.RTDetrResNetConfig(**sizes), **SMALL, **own)
    elif kind == "d_fine":
        widths = {f"stage_{name}_channels": [16] * 4 for name in ("in", "mid", "out")} | {"hidden_sizes": [16] * 4}
        depths = {name: [1] * 4 for name in ("depths", "stage_num_blocks", "stage_numb_of_layers")}
        backbone = transformers.HGNetV2Config(stem_channels=[3, 16, 16], out_indices=[2, 3, 4], **widths, **depths)
        own = {"encoder_in_channels": [16] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        own |= {
            "num_denoising": 10,
            "depth_mult": 0.34,
            "id2label": dict(enumerate(["person", "red", "blue", "x", "y"])),
        }
        config = transformers.DFineConfig(backbone_config=backbone, **SMALL, **own)
    else:
        backbone = transformers.ResNetConfig(**sizes)
        config = transformers.AutoConfig.for_model(kind, backbone_config=backbone, auxiliary_loss=True, **SMALL)
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(kind)
    return f"./{kind}"

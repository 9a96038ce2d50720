import json
from pathlib import Path

from tests.support import cli

IMAGES = ["data=folder", "data.image_size=16", "model.channels=[8,8]", "model.pool_after=[1]", "data.batch_size=16"]
IMAGES += ["hooks.tensorboard=null", "eval.every=20steps"]
SEGMENTER = ["experiment=segment", "model.name=test_resnet", "model.pretrained=false", "data.batch_size=4"]
SEGMENTER += ["trainer.precision=fp32", "data.image_size=24", "data.resolution=null", "hooks.tensorboard=null"]


def predicted(run, *arguments, status=0):
    assert cli("predict", run, *arguments, "--output", "rows.jsonl") == status
    return [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]

# @package _global_
# A detector on your own boxes, as YOLO text, COCO JSON or Pascal VOC XML:
# trainkit train experiment=detect data.root=~/boxes
defaults:
  - override /data: boxes
  - override /model: anchor_free
  - override /task: detection
  - override /optimizer: adamw
  - override /schedule: linear

trainer:
  epochs: 200
  precision: auto
data:
  color_jitter: 0.3
optimizer:
  lr: 3.0e-3
  groups:
    output_layer: {lr_scale: 3.0}
    backbone: {lr_scale: 0.2}
schedule:
  warmup: 1epochs
eval:
  at_least: 4
  every: 25epochs
log:
  every: 20steps

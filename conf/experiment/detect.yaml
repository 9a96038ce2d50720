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

only_with:
  model:
    dfine: # as in its authors' settings for D-FINE-S on other data
      /trainer: {epochs: 130, clip_norm: 0.1}
      /data: {image_size: 640, train_size: null}
      /optimizer:
        lr: 2.5e-4
        weight_decay: 1.25e-4
        groups:
          backbone: {match: backbone, lr_scale: 0.5}
      /schedule: {warmup: 500steps}
      /hooks:
        ema: {_target_: ema, decay: 0.9999, warmup: true, every: 1steps, buffers: average}
      /eval: {every: 5epochs}

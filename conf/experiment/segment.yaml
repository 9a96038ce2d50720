# @package _global_
# A segmenter on your own images and masks: trainkit train experiment=segment data.root=~/scans
defaults:
  - override /data: masks
  - override /model: fpn
  - override /task: segmentation
  - override /optimizer: adamw
  - override /schedule: poly

trainer:
  epochs: 24
  precision: auto
data:
  color_jitter: 0.3
optimizer:
  lr: 3.0e-3
  groups:
    backbone: {lr_scale: 0.2}
schedule:
  warmup: 1epochs
eval:
  at_least: 4
  every: 4epochs
log:
  every: 10steps

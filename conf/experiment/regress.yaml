# @package _global_
# Numbers from images, with a table of them: trainkit train experiment=regress data.root=~/photos
defaults:
  - override /data: regression
  - override /model: timm
  - override /task: regression
  - override /optimizer: adamw

trainer:
  epochs: 10
  precision: auto
optimizer:
  lr: 5.0e-3
  groups:
    backbone: {lr_scale: 0.1}
schedule:
  warmup: 0.5epochs
eval:
  at_least: 4
log:
  every: 10steps

only_with:
  model:
    hf: {name: facebook/dinov2-small}

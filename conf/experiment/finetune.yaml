# @package _global_
# A pretrained classifier on your own images: trainkit train experiment=finetune data.root=~/photos
defaults:
  - override /data: folder
  - override /model: timm
  - override /optimizer: adamw

trainer:
  epochs: 7
  precision: auto
data:
  train_size: auto
optimizer:
  lr: 5.0e-3
  groups:
    backbone: {lr_scale: 0.1}
schedule:
  warmup: 0.5epochs
task:
  label_smoothing: 0.1
eval:
  at_least: 4
log:
  every: 10steps

only_with:
  model:
    hf: {name: facebook/dinov2-small}

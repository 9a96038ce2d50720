# @package _global_
# Named entities with a pretrained encoder: trainkit train experiment=ner data.root=corpus/
defaults:
  - override /data: entities
  - override /model: hf
  - override /task: token_classification
  - override /optimizer: adamw
  - override /schedule: linear

trainer:
  epochs: 4
  precision: auto
  clip_norm: 1.0
optimizer:
  lr: 2.0e-4
  weight_decay: 0.01
  groups:
    output_layer: {lr_scale: 10}
schedule:
  warmup: 0.4epochs
eval:
  at_least: 4
  batch_size: 128
log:
  every: 10steps

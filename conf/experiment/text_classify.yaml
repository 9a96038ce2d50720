# @package _global_
# A pretrained encoder on your own labelled texts: trainkit train experiment=text_classify data.root=tickets.csv
defaults:
  - override /data: labelled_text
  - override /model: hf
  - override /task: text_classification
  - override /optimizer: adamw
  - override /schedule: linear

trainer:
  epochs: 4
  precision: auto
  clip_norm: 1.0
optimizer:
  lr: 1.5e-4
  weight_decay: 0.01
  groups:
    output_layer: {lr_scale: 60}
schedule:
  warmup: 0.4epochs
task:
  label_smoothing: 0.1
eval:
  at_least: 4
  batch_size: 128
log:
  every: 10steps

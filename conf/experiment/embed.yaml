# @package _global_
# Embeddings for search, from queries and their documents: trainkit train experiment=embed data.root=pairs.csv
defaults:
  - override /data: pairs
  - override /model: hf
  - override /task: embed
  - override /optimizer: adamw
  - override /schedule: linear

trainer:
  epochs: 1
  precision: auto
  clip_norm: 1.0
  micro_batch_size: 64 # a larger data.batch_size then needs no more memory
optimizer:
  lr: 5.0e-5
  weight_decay: 0.01
schedule:
  warmup: 0.1epochs
eval:
  at_least: 3
  batch_size: 256
log:
  every: 10steps

# @package _global_
# A small GPT, from the characters of your own text: trainkit train experiment=char_gpt data.root=book.txt
defaults:
  - override /data: corpus
  - override /model: gpt
  - override /task: language_model
  - override /optimizer: muon
  - override /schedule: linear

trainer:
  steps: 700
  precision: auto
eval:
  at_least: 3
  every: 350steps
  batch_size: 32
checkpoint:
  every: 350steps

only_with:
  optimizer:
    muon: {lr: 0.02, adamw_lr: 0.01, weight_decay: 0.05}

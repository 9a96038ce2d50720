# @package _global_
# Fashion-MNIST to 92% in two epochs.
defaults:
  - override /data: fashion_mnist
  - override /optimizer: muon
  - override /schedule: linear

trainer:
  epochs: 2
  precision: auto
data:
  crop_padding: 0
model:
  dropout: 0.0
task:
  label_smoothing: 0.1
eval:
  at_least: 3
  every: null
  batch_size: 256

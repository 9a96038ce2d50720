# @package _global_
# Fashion-MNIST past 93.9%.
defaults:
  - override /data: fashion_mnist
  - override /optimizer: muon
  - override /schedule: linear

trainer:
  epochs: 7
  precision: auto
data:
  erase: 0.1
model:
  hidden: 192
  dropout: 0.0
task:
  label_smoothing: 0.1
eval:
  at_least: 3
  every: null
  batch_size: 256

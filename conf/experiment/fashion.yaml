# @package _global_
# Fashion-MNIST in three minutes on two cores.
defaults:
  - override /data: fashion_mnist
  - override /optimizer: muon
  - override /schedule: linear

trainer:
  epochs: 9
  precision: auto
data:
  batch_size: 256
  erase: 0.1
model:
  whiten: true
  channels: [32, 48, 48, 96, 96]
  pool_after: [1, 3, 5]
  hidden: 192
  dropout: 0.0
task:
  label_smoothing: 0.1
eval:
  at_least: 3
  every: null
  batch_size: 256

# @package _global_
# Fashion-MNIST past 93.9%.
defaults:
  - override /data: fashion_mnist
  - override /optimizer: muon
  - override /schedule: linear

trainer:
  epochs: 10
  precision: auto
data:
  erase: 0.25
model:
  channels: [32, 48, 48, 96]
  hidden: 192
task:
  label_smoothing: 0.1
eval:
  every: 5epochs

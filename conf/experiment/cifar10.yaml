# @package _global_
# A short GPU recipe that aims at 94%. Its accuracy has not been reproduced.
defaults:
  - override /data: cifar10
  - override /schedule: one_cycle

trainer:
  epochs: 40
  precision: auto
data:
  batch_size: 512
  drop_last: true
  erase: 0.5
model:
  channels: [64, 128, 128, 128, 256, 256, 512, 512]
  pool_after: [2, 5, 7]
  grid: 1
  hidden: 0
  dropout: 0.0
  activation: gelu
optimizer:
  lr: 0.4
schedule:
  peak: 0.2
task:
  label_smoothing: 0.1
eval:
  at_least: 4
  every: 5epochs

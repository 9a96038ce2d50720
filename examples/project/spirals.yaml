defaults:
  - base
  - override data: custom
  - override model: custom
  - override task: supervised
  - override optimizer: adamw
  - _self_

imports: [spirals]
run:
  name: spirals
trainer:
  epochs: 40
optimizer:
  lr: 1e-2
data:
  train: {_target_: spirals.Spirals, count: 1000, noise: 0.05}
  val: {_target_: spirals.Spirals, count: 301}
model:
  _target_: spiral_net
  width: 64
task:
  losses:
    focal: {_target_: spirals.focal_loss, gamma: 1.0}
  metrics: [accuracy]
monitor:
  metric: val/accuracy
hooks:
  good_enough: {_target_: spirals.StopWhenGoodEnough, accuracy: 0.99}

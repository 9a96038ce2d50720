# `trainkit train` uses this file. Override any key, as in `trainkit train model.width=128`.
defaults:
  - base
  - override data: custom
  - override model: custom
  - override task: custom
  - override optimizer: adamw
  - _self_

# Keys of your own, which the others refer to.
past: 24
horizon: 6

run:
  name: forecast
trainer:
  epochs: 20
optimizer:
  lr: 1e-2
data:
  batch_size: 32
  train: {_target_: dataset.Waves, count: 1000, past: "${past}", horizon: "${horizon}", seed: 0}
  val: {_target_: dataset.Waves, count: 200, past: "${past}", horizon: "${horizon}", seed: 1}
model:
  _target_: model.Forecaster
  past: ${past}
  horizon: ${horizon}
  width: 64
task:
  _target_: task.Forecast

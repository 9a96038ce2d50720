seed: 0
imports: []
init_from: null
run:
  root: runs
  name: digits-cnn
  dir: runs/format-1
trainer:
  epochs: null
  steps: 10
  time_limit: null
  device: cpu
  processes: 1
  threads: null
  micro_batch_size: null
  precision: fp32
  clip_norm: null
  compile: false
  channels_last: auto
  sync_bn: false
  tf32: true
  deterministic: false
  on_nonfinite: stop
  max_skipped: 25
eval:
  every: 4steps
  batch_size: null
  autocast: false
  save: []
log:
  every: 2steps
checkpoint:
  every: 4steps
  keep: 2
monitor:
  metric: null
  mode: null
sweep:
  jobs: auto
  fail_fast: false
data:
  batch_size: 64
  workers: 0
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  _target_: digits
  val_fraction: 0.2
  crop_padding: 1
  erase: 0.0
  image_size: null
optimizer:
  groups: {}
  no_decay:
  - norm
  - bias
  scale_lr: null
  base_batch_size: null
  _target_: adamw
  lr: 0.001
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.05
schedule:
  warmup: null
  warmup_factor: 0.01
  per_epoch: false
  _target_: cosine
  min_factor: 0.0
model:
  _target_: cnn
  channels:
  - 2
  pool_after:
  - 1
  grid: 8
  hidden: 0
  dropout: 0.1
  activation: relu
task:
  _target_: classification
  label_smoothing: 0.0
  class_weights: null
  mixup: 0.2
  cutmix: 0.0
  metrics: []
  train_metrics: false
hooks:
  console:
    _target_: console
    verbosity: normal
  best:
    _target_: best
    compare: null
  ema:
    _target_: ema
    decay: 0.999
    warmup: true
    every: 1steps
    buffers: average
  precise_bn:
    _target_: precise_bn
    samples: 64
    every: 1
  early_stop:
    _target_: early_stop
    patience: 5
    min_delta: 0.0

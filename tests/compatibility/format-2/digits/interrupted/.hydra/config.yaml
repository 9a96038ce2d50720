seed: 0
imports: []
init_from: null
probe: null
run:
  root: runs
  name: digits-cnn
  dir: run
  mirror: null
trainer:
  epochs: 3
  steps: null
  time_limit: null
  timeout: null
  device: cpu
  processes: 1
  parallel: null
  shard_across: null
  blocks: null
  activation_checkpointing: null
  threads: 1
  micro_batch_size: null
  precision: fp32
  clip_norm: null
  compile: false
  compile_mode: null
  channels_last: auto
  sync_bn: false
  tf32: true
  deterministic: false
  on_nonfinite: stop
  max_skipped: 25
eval:
  every: 1epochs
  batch_size: null
  autocast: false
  save: []
log:
  every: 4steps
checkpoint:
  every: 1epochs
  keep: 2
monitor:
  metric: null
  mode: null
sweep:
  jobs: auto
  fail_fast: false
  halving: null
data:
  batch_size: 256
  workers: 0
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  sampler: null
  views: null
  exclude: null
  _target_: digits
  val_fraction: 0.2
  crop_padding: 1
  erase: 0.2
  image_size: null
optimizer:
  groups: {}
  no_decay:
  - norm
  - bias
  scale_lr: null
  base_batch_size: null
  _target_: sgd
  lr: 0.1
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0005
schedule:
  warmup: 2steps
  warmup_factor: 0.01
  per_epoch: false
  _target_: cosine
  min_factor: 0.0
model:
  _target_: cnn
  channels:
  - 3
  pool_after:
  - 1
  grid: 2
  hidden: 0
  dropout: 0.1
  activation: relu
  norm: null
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
  tensorboard:
    _target_: tensorboard
    summary: mean
    pictures: false
  best:
    _target_: best
    compare: null
  ema:
    _target_: ema
    decay: 0.9
    warmup: true
    every: 1steps
    buffers: average
  early_stop:
    _target_: early_stop
    patience: 5
    min_delta: 0.0

seed: 0
imports: []
init_from: null
probe: null
run:
  root: /tmp/trainkit-fixtures/runs
  name: digits-custom
  dir: /tmp/trainkit-fixtures/run
  mirror: null
trainer:
  epochs: null
  steps: 8
  time_limit: null
  timeout: null
  device: cpu
  processes: 2
  parallel: fsdp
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
  keep: 1
monitor:
  metric: null
  mode: null
sweep:
  jobs: auto
  fail_fast: false
  halving: null
data:
  batch_size: 32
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
  crop_padding: 0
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
  _target_: constant
model:
  _target_: own_model.Net
task:
  _target_: classification
  label_smoothing: 0.0
  class_weights: null
  mixup: 0.0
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

seed: 0
imports: []
init_from: null
probe: null
run:
  root: runs
  name: custom-mlp
  dir: run
  mirror: null
trainer:
  epochs: null
  steps: 16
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
  precision: fp16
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
  every: 4steps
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
  batch_size: 2
  workers: 0
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  sampler: null
  views: null
  exclude: null
  _target_: custom
  train:
    _target_: tests.compatibility.components.Points
    count: 13
  val:
    _target_: tests.compatibility.components.Points
    count: 10
  test: null
  classes: null
  num_classes: null
  collate: null
  self_sharded: false
  input: null
optimizer:
  groups: {}
  no_decay:
  - norm
  - bias
  scale_lr: null
  base_batch_size: null
  _target_: sgd
  lr: 0.01
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0005
schedule:
  warmup: null
  warmup_factor: 0.01
  per_epoch: false
  _target_: cosine
  min_factor: 0.0
model:
  _target_: mlp
  hidden:
  - 6
  dropout: 0.2
  batch_norm: false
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

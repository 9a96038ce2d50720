seed: 0
imports: []
init_from: null
probe: true
run:
  root: /tmp/trainkit-fixtures/runs
  name: probe
  dir: /tmp/trainkit-fixtures/run
  mirror: null
trainer:
  epochs: null
  steps: 12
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
  every: 4steps
  batch_size: null
  autocast: false
  save: []
log:
  every: 4steps
checkpoint:
  every: null
  keep: 1
monitor:
  metric: null
  mode: null
sweep:
  jobs: auto
  fail_fast: false
  halving: null
data:
  batch_size: 5
  workers: 0
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  sampler: null
  views: null
  exclude: null
  val_fraction: 0.3
  split_seed: 0
  split_by: content
  fold: null
  folds: null
  channels: 3
  bands: null
  pixel_range: auto
  heic: true
  verbatim_labels: false
  mean: null
  std: null
  flip: false
  vertical_flip: false
  color_jitter: 0.0
  erase: 0.0
  transforms: []
  skip_unreadable: false
  max_pixels: 100000000
  cache_dir: null
  cache_limit_gb: 32.0
  classes: null
  image_size: 32
  train_size: null
  crop_fraction: null
  crop_area:
  - 0.35
  - 1.0
  crop_aspect:
  - 0.75
  - 1.3333
  resolution: auto
  _target_: folder
  root: /tmp/trainkit-fixtures/photos
  require_classes: null
  cache: true
optimizer:
  groups: {}
  no_decay:
  - norm
  - bias
  scale_lr: null
  base_batch_size: null
  _target_: adamw
  lr: 0.003
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 10.0
schedule:
  warmup: null
  warmup_factor: 0.01
  per_epoch: false
  _target_: cosine
  min_factor: 0.0
model:
  _target_: hf
  name: /tmp/trainkit-fixtures/backbone
  revision: null
  pretrained: true
  lora: null
  lora_alpha: null
  lora_dropout: 0.0
  lora_targets: null
  frozen_precision: fp32
  options: {}
  trust_remote_code: false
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

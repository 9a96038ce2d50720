seed: 0
imports: []
init_from: null
probe: null
run:
  root: runs
  name: masks-custom
  dir: run
  mirror: null
trainer:
  epochs: 4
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
  flip: true
  vertical_flip: false
  color_jitter: 0.2
  erase: 0.0
  transforms: []
  skip_unreadable: false
  max_pixels: 100000000
  cache_dir: null
  cache_limit_gb: 32.0
  _target_: masks
  root: scans
  images: null
  masks: null
  encoding: null
  classes: null
  ignore_index: null
  values: null
  image_size: 12
  scale:
  - 0.7
  - 1.4
  resolution: 16
  pad_multiple: null
  cache: true
optimizer:
  groups: {}
  no_decay:
  - norm
  - bias
  scale_lr: null
  base_batch_size: null
  _target_: adamw
  lr: 0.05
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.05
schedule:
  warmup: null
  warmup_factor: 0.01
  per_epoch: false
  _target_: poly
  power: 0.9
  min_factor: 0.0
model:
  _target_: tests.compatibility.components.Segmenter
task:
  _target_: segmentation
  cross_entropy: 1.0
  dice: 1.0
  aux: 0.4
  class_weights: null
  metrics: []
hooks:
  console:
    _target_: console
    verbosity: normal
  best:
    _target_: best
    compare: null

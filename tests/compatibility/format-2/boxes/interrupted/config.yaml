seed: 0
imports: []
init_from: null
probe: null
run:
  root: /tmp/trainkit-fixtures/runs
  name: detect
  dir: /tmp/trainkit-fixtures/run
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
  keep: 1
monitor:
  metric: null
  mode: null
sweep:
  jobs: auto
  fail_fast: false
  halving: null
data:
  batch_size: 4
  workers: 0
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  sampler: null
  views: null
  exclude: null
  val_fraction: 0.2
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
  color_jitter: 0.3
  erase: 0.0
  transforms: []
  skip_unreadable: false
  max_pixels: 100000000
  cache_dir: null
  cache_limit_gb: 32.0
  _target_: boxes
  root: /tmp/trainkit-fixtures/boxes
  format: null
  classes: null
  encoding: null
  image_size: 64
  train_size: 48
  scale:
  - 0.6
  - 1.4
  focus: 0.7
  mosaic: 0.2
  cache: true
optimizer:
  groups:
    output_layer:
      lr_scale: 3.0
    backbone:
      lr_scale: 0.2
  no_decay:
  - norm
  - bias
  scale_lr: null
  base_batch_size: null
  _target_: sgd
  lr: 0.02
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0005
schedule:
  warmup: null
  warmup_factor: 0.01
  per_epoch: false
  _target_: linear
  min_factor: 0.0
model:
  _target_: anchor_free
  name: test_resnet
  pretrained: false
  weights: null
  width: 4
  freeze_early: true
  options:
    channels:
    - 2
    - 2
    - 2
    - 2
    stem_width: 4
task:
  _target_: detection
  max_boxes: 2
  min_confidence: 0.001
  nms_iou: 0.6
  metrics: []
hooks:
  console:
    _target_: console
    verbosity: normal
  best:
    _target_: best
    compare: null

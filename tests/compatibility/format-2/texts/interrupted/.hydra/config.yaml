seed: 0
imports: []
init_from: null
probe: null
run:
  root: runs
  name: text_classify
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
  clip_norm: 1.0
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
  batch_size: 128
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
  batch_size: 14
  workers: 0
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  sampler: null
  views: null
  exclude: null
  root: labelled.csv
  tokenizer: null
  max_length: null
  encoding: null
  val_fraction: 0.1
  skip_unreadable: false
  cache_dir: null
  split_seed: 0
  split_column: null
  group_column: null
  max_eval_samples: null
  _target_: labelled_text
  text_column: null
  label_column: null
  classes: null
  multi_label: null
  label_separator: null
  verbatim_labels: false
optimizer:
  groups:
    output_layer:
      lr_scale: 60
  no_decay:
  - norm
  - bias
  scale_lr: null
  base_batch_size: null
  _target_: sgd
  lr: 0.02
  momentum: 0.9
  nesterov: true
  weight_decay: 0.01
schedule:
  warmup: null
  warmup_factor: 0.01
  per_epoch: false
  _target_: linear
  min_factor: 0.0
model:
  _target_: hf
  name: ./encoder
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
  _target_: text_classification
  label_smoothing: 0.1
  class_weights: null
  metrics: []
  train_metrics: false
hooks:
  console:
    _target_: console
    verbosity: normal
  best:
    _target_: best
    compare: null

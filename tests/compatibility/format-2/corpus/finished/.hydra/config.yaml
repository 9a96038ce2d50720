seed: 0
imports: []
init_from: null
probe: null
run:
  root: runs
  name: char_gpt
  dir: run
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
  batch_size: 32
  autocast: false
  save: []
log:
  every: 4steps
checkpoint:
  every: 350steps
  keep: 1
monitor:
  metric: null
  mode: null
sweep:
  jobs: auto
  fail_fast: false
  halving: null
data:
  batch_size: 16
  workers: 0
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  sampler: null
  views: null
  exclude: null
  root: book.txt
  tokenizer: null
  max_length: 16
  encoding: null
  val_fraction: 0.1
  skip_unreadable: false
  cache_dir: null
  _target_: corpus
  text_column: null
optimizer:
  groups: {}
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
  _target_: gpt
  layers: 1
  heads: 2
  width: 8
  dropout: 0.0
  classic: false
task:
  _target_: language_model
  pack: true
  samples: 3
  max_tokens: 4
  temperature: 0.8
hooks:
  console:
    _target_: console
    verbosity: normal
  best:
    _target_: best
    compare: null

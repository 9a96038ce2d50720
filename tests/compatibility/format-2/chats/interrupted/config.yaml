seed: 0
imports: []
init_from: null
probe: null
run:
  root: /tmp/trainkit-fixtures/runs
  name: sft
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
  every: 4steps
  batch_size: null
  autocast: false
  save: []
log:
  every: 4steps
checkpoint:
  every: 100steps
  keep: 1
monitor:
  metric: null
  mode: null
sweep:
  jobs: auto
  fail_fast: false
  halving: null
data:
  batch_size: 9
  workers: 0
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  sampler: null
  views: null
  exclude: null
  root: /tmp/trainkit-fixtures/chats.jsonl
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
  _target_: chats
  messages_column: null
  prompt_column: null
  answer_column: null
  system: null
  chat_template: null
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
  weight_decay: 0.0
schedule:
  warmup: null
  warmup_factor: 0.01
  per_epoch: false
  _target_: cosine
  min_factor: 0.0
model:
  _target_: hf
  name: /tmp/trainkit-fixtures/decoder
  revision: null
  pretrained: true
  lora: 2
  lora_alpha: null
  lora_dropout: 0.0
  lora_targets: null
  frozen_precision: fp32
  options: {}
  trust_remote_code: false
task:
  _target_: language_model
  pack: true
  samples: 3
  max_tokens: 4
  temperature: 0.0
hooks:
  console:
    _target_: console
    verbosity: normal
  best:
    _target_: best
    compare: null

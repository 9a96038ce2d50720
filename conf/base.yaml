defaults:
  - _self_
  - model: cnn
  - data: digits
  - task: classification
  - optimizer: sgd
  - schedule: cosine
  - hooks: [console, tensorboard, best]
  - experiment: null
  - search: null

seed: 0
imports: [] # modules that register components
init_from: null # a weights file to start from
probe: null # true trains only the head, on features that are computed once

run:
  root: runs
  name: null # the experiment's, or <data>-<model>
  dir: null # an exact folder, instead of <root>/<name>; a run in it is continued
  mirror: null # a URL to keep a copy of the folder at; a run there is continued

trainer:
  epochs: null # 10 when neither this nor steps is set
  steps: null
  overfit_batches: null # to debug: train and validate on the same so many batches
  time_budget: null # such as 10min: chooses the number of steps, so that the whole run fits
  time_limit: null
  timeout: null # without progress; 30min when ranks wait for each other
  device: auto
  processes: 1
  parallel: null # ddp, or fsdp to shard the model
  shard_across: null # with fsdp: node, or a number of ranks; null for all
  gather_precision: null # with fsdp: fp32 sends the parameters unrounded; null follows `precision`
  blocks: null # classes to shard or recompute by; null finds them
  activation_checkpointing: null
  threads: null
  micro_batch_size: null
  micro_batch_tokens: null
  memory_gb: null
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
  at_least: null # so many evaluations, however short the run
  batch_size: null
  autocast: false
  save: []
log:
  every: 50steps
checkpoint:
  every: 1epochs
  keep: 2
monitor:
  metric: null
  mode: null
sweep:
  jobs: auto
  fail_fast: false
  halving: null # 3 continues the best third of the settings, three times as far, and so on

# Options that every choice in these groups has.
data:
  batch_size: 64
  workers: 0 # sources that decode images or audio have auto
  drop_last: false
  shuffle: true
  balance: false
  repeats: 1
  sampler: null
  views: null
  exclude: null
optimizer:
  groups: {}
  no_decay: [norm, bias]
  scale_lr: null
  base_batch_size: null
schedule:
  warmup: null
  warmup_factor: 0.01
  per_epoch: false
  planned_steps: null

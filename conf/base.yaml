# The comments above the keys become docs/reference/config.md, through scripts/reference.py.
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

# The seed for the initial weights, the sample order, augmentation and dropout.
seed: 0
# Modules to import first, for the components that they register.
imports: []
# A run folder, a weights file or a state dict to start from, as a path or a URL.
init_from: null
# With true, only the head trains, on features that are computed once.
probe: null

run:
  # The folder in which run folders are made.
  root: runs
  # The run's folder is <root>/<name>, numbered upward. By default, the experiment's name or <data>-<model>.
  name: null
  # An exact folder to use instead. A run that is already in it is continued.
  dir: null
  # A URL or folder that keeps a copy of the run. A run that is already there is continued.
  mirror: null

trainer:
  # The length of the run in epochs. It is 10 if neither this nor steps is set.
  epochs: null
  # The length of the run in optimizer steps. Overriding one of the two clears the other.
  steps: null
  # For debugging: train and validate on the same few batches.
  overfit_batches: null
  # A duration for the whole command. It chooses trainer.steps, so that the full schedule fits.
  time_budget: null
  # A duration after which the run saves a checkpoint and exits with status 75.
  time_limit: null
  # A duration without progress after which the run counts as hung, and exits with status 1. By default it is 30min, and
  # applies only while a rank waits for others.
  timeout: null
  # cuda, cuda:N, mps or cpu. auto takes the first of these that exists.
  device: auto
  # How many processes to start, usually one for each GPU.
  processes: 1
  # ddp keeps the whole model on each process, and is the default. fsdp shards it.
  parallel: null
  # Under FSDP, the ranks that share one copy of the model: node, a number, or null for all.
  shard_across: null
  # Under FSDP, a training step gathers the parameters in trainer.precision. fp32 gathers them unrounded, which
  # doubles that traffic. Gradients are always summed in fp32.
  gather_precision: null
  # The class names of the blocks for FSDP and activation checkpointing. By default, the items of the model's
  # ModuleLists and Sequentials.
  blocks: null
  # With true, each block runs again in the backward pass, which saves memory. For text, auto does so only if the
  # longest sample would not fit otherwise.
  activation_checkpointing: null
  # The CPU threads of each process. By default, torch chooses.
  threads: null
  # Gradient accumulation: the most samples in one forward pass. auto halves it until a step fits.
  micro_batch_size: null
  # Gradient accumulation for text: the most tokens in one forward pass. auto takes as many as fit.
  micro_batch_tokens: null
  # The memory that the automatic settings plan for. By default, all of the device's.
  memory_gb: null
  # Mixed precision: fp32, bf16, fp16 or auto. auto takes bf16 where the device has instructions for it, fp16 on a
  # T4 or V100, and otherwise fp32. bf16_or_fp32 does the same but never takes fp16.
  precision: fp32
  # Gradient clipping: the largest norm of the global gradient.
  clip_norm: null
  # true, or the name of a torch.compile backend. Only full training batches are compiled.
  compile: false
  # reduce-overhead, max-autotune or max-autotune-no-cudagraphs. The first two use CUDA graphs, which cannot go with
  # gradient accumulation.
  compile_mode: null
  # The channels-last memory layout. auto uses it for a convolutional model if a dry run works.
  channels_last: auto
  # Use SyncBatchNorm, which needs GPUs. It pools over ranks, but not over micro-batches.
  sync_bn: false
  # Allow TF32 on a GPU, in training and in predictions.
  tf32: true
  # Use only deterministic kernels. Exact resume on a GPU needs this. A model that cannot do so is refused.
  deterministic: false
  # What a NaN or infinite loss or gradient does. stop ends the run, and skip drops that step.
  on_nonfinite: stop
  # With skip, the run gives up after this many dropped steps in a row.
  max_skipped: 25

eval:
  # The interval between evaluations, or null. The last step is always evaluated.
  every: 1epochs
  # A short run evaluates more often, so that it has this many evaluations. An eval.every on the command line clears it.
  at_least: null
  # By default, the micro-batch size or one rank's share of the batch. If the scores depend on the batch, it is the
  # global batch size.
  batch_size: null
  # Evaluate in trainer.precision. By default evaluation is in fp32, so that scores carry over to exports.
  autocast: false
  # Dotted keys, such as prediction or meta.path, to collect at each evaluation into evaluations/.
  save: []
log:
  # The interval between log steps. The first step and each evaluation are logged too.
  every: 50steps
checkpoint:
  # An interval, a duration or null. The end of a run is always saved.
  every: 1epochs
  # How many checkpoints to keep, or null for all.
  keep: 2
monitor:
  # The metric for the best weights, early stopping, the plateau schedule and sweeps. By default, the task's own, or
  # train/epoch_loss without validation data.
  metric: null
  # min or max. It may be left out where the metric's name shows it.
  mode: null
sweep:
  # How many trials run at once. auto runs one for each GPU, or one at a time on the CPU.
  jobs: auto
  # Stop the sweep at the first trial that fails.
  fail_fast: false
  # Successive halving. 3 continues the best third of the settings three times as far, and so on.
  halving: null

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

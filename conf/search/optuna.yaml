# @package _global_
# trainkit train -m search=optuna 'optimizer.lr=tag(log,interval(0.001,1))'
# The direction follows the monitor.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 20
    n_jobs: 1
    max_failure_rate: 1.0 # a failed trial is recorded, and the search goes on
    sampler:
      seed: 0

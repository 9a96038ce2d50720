# @package _global_
# trainkit train -m search=optuna 'optimizer.lr=tag(log,interval(0.001,1))'
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN

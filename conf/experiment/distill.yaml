# @package _global_
# A small classifier that learns from a large one, on its data: trainkit train experiment=distill task.teacher=RUN
defaults:
  - override /task: distill
  - override /optimizer: adamw

optimizer:
  lr: 3.0e-3
eval:
  at_least: 4

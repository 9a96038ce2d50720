wandb:
  _target_: wandb
  project: null
  entity: null
  mode: null
  pictures: true
  weights: false
  wait: 30s

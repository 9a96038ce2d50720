tensorboard:
  _target_: tensorboard
  summary: mean
  pictures: true

early_stop:
  _target_: early_stop
  patience: 5
  min_delta: 0.0

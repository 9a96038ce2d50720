ema:
  _target_: ema
  decay: 0.999
  warmup: true
  every: 1steps
  buffers: average

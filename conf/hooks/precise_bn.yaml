precise_bn:
  _target_: precise_bn
  samples: 2048
  every: 1

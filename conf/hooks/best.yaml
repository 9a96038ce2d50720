best:
  _target_: best
  compare: null

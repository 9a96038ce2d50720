console:
  _target_: console
  verbosity: normal

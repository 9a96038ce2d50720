norms:
  _target_: norms
  depth: null

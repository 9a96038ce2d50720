hard_negatives:
  _target_: hard_negatives
  count: 2
  margin: 0.05

profiler:
  _target_: profiler
  skip: 5
  steps: 5
  rows: 12

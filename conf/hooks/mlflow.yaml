mlflow:
  _target_: mlflow
  tracking_uri: null
  experiment: null
  pictures: true
  weights: false
  wait: 30s

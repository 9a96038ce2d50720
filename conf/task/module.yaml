_target_: module
metrics: []
lightning: true

_target_: module
metrics: []

_target_: sgd
lr: 0.1
momentum: 0.9
nesterov: true
weight_decay: 5.0e-4

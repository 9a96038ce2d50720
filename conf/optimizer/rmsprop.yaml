_target_: rmsprop
lr: 0.001
alpha: 0.99
eps: 1.0e-8
momentum: 0.0
weight_decay: 0.0
centered: false

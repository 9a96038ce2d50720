_target_: adamw
lr: 0.001
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.05

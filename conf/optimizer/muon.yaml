_target_: muon
lr: 0.02
momentum: 0.9
weight_decay: 0.01
adamw_lr: 0.003
adamw_betas: [0.9, 0.99]
precision: auto

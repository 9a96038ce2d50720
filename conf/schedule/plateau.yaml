_target_: plateau
gamma: 0.1
patience: 3
min_delta: 0.0
min_factor: 0.0

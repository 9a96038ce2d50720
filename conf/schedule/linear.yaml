_target_: linear
min_factor: 0.0

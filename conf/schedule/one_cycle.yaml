_target_: one_cycle
peak: 0.3
start_factor: 0.04
min_factor: 0.0

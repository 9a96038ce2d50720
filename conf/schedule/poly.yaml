_target_: poly
power: 0.9
min_factor: 0.0

_target_: rel_exp
min_factor: 0.01

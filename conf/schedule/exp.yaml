_target_: exp
gamma: 0.95

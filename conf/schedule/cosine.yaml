_target_: cosine
min_factor: 0.0

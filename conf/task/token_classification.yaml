_target_: token_classification
label_smoothing: 0.0

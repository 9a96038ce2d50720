_target_: mlp
hidden: [128]
dropout: 0.0
batch_norm: false

_target_: cnn
channels: [16, 32, 32, 64]
pool_after: [1, 3]
grid: 8
hidden: 128
dropout: 0.1
activation: relu
norm: null
whiten: null

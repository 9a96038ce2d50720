_target_: supervised
losses: {}
metrics: []
train_metrics: false
input_key: null
target_key: null
class_axis: null

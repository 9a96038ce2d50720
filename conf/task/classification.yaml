_target_: classification
label_smoothing: 0.0
class_weights: null
mixup: 0.0
cutmix: 0.0
metrics: []
train_metrics: false

_target_: text_classification
label_smoothing: 0.0
class_weights: null
metrics: []
train_metrics: false

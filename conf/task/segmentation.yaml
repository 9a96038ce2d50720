_target_: segmentation
cross_entropy: 1.0
dice: 1.0
aux: 0.4
class_weights: null
metrics: []

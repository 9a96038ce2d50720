# @package _global_
# A linear head on a frozen backbone, for few images or no GPU: trainkit train experiment=probe data.root=~/photos
defaults:
  - override /data: folder
  - override /model: hf
  - override /optimizer: adamw

probe: true
trainer:
  steps: 500
data:
  batch_size: 256
optimizer:
  lr: 3.0e-3
  weight_decay: auto # by cross-validation on the training features
eval:
  at_least: 4
  every: null
checkpoint:
  every: null
log:
  every: 10steps

only_with:
  model:
    hf: {name: facebook/dinov2-small}
  data:
    folder: &own_images {image_size: 126, flip: false}
    manifest: *own_images
    shards: *own_images
    regression: *own_images
    fashion_mnist: &standard_set {crop_padding: 0, flip: false}
    mnist: *standard_set
    cifar10: *standard_set
    cifar100: *standard_set

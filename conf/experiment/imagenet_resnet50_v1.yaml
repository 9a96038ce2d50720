# @package _global_
# torchvision's first ResNet-50 recipe, published at 76.1%. Its accuracy has not been reproduced here.
defaults:
  - override /data: folder
  - override /model: torchvision
  - override /schedule: step

trainer:
  epochs: 90
model:
  name: resnet50
data:
  batch_size: 256
  workers: 8
  image_size: 224
  crop_fraction: 0.875
  crop_area: [0.08, 1.0]
  resolution: null
  cache: false
optimizer:
  lr: 0.1
  momentum: 0.9
  nesterov: false
  weight_decay: 1.0e-4
  no_decay: []
schedule:
  milestones: [30, 60]
  gamma: 0.1
eval:
  at_least: 4

# @package _global_
# torchvision's second ResNet-50 recipe, published at 80.9%. Its accuracy has not been reproduced here.
defaults:
  - /hooks: [ema]
  - override /data: folder
  - override /model: torchvision

trainer:
  epochs: 600
model:
  name: resnet50
data:
  batch_size: 1024
  workers: 8
  repeats: 4
  train_size: 176
  image_size: 224
  crop_fraction: 0.9655 # 224 of 232
  crop_area: [0.08, 1.0]
  resolution: null
  cache: false
  erase: 0.1
  transforms:
    - {_target_: torchvision.transforms.v2.TrivialAugmentWide, interpolation: 2} # bilinear
optimizer:
  lr: 0.5
  momentum: 0.9
  nesterov: false
  weight_decay: 2.0e-5
  no_decay: [norm]
schedule:
  warmup: 5epochs
  warmup_factor: 0.01
task:
  label_smoothing: 0.1
  mixup: 0.2
  cutmix: 1.0
hooks:
  ema:
    decay: 0.998908
    every: 32steps
eval:
  at_least: 4

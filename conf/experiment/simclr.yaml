# @package _global_
# Features without labels, on Fashion-MNIST or your own images: trainkit train experiment=simclr data.root=~/photos
defaults:
  - override /data: fashion_mnist
  - override /task: simclr
  - override /optimizer: adamw

trainer:
  epochs: 5
data:
  batch_size: 256
  views: 2
model:
  num_classes: ${task.width}
optimizer:
  lr: 2.0e-3
schedule:
  warmup: 0.2epochs
eval:
  at_least: 4

# Values for one choice of a group.
only_with:
  model:
    cnn: {norm: group, dropout: 0.0} # the gradient is then the same however the batch is divided
  data:
    digits: {crop_padding: 1, erase: 0.5}
    fashion_mnist: {crop_padding: 4, color_jitter: 0.5, erase: 0.5}
    folder: &own_images
      require_classes: false
      image_size: 64
      crop_area: [0.2, 1.0]
      color_jitter: 0.4
      transforms:
        - {_target_: torchvision.transforms.v2.RandomGrayscale, p: 0.2}
    shards: *own_images

# @package _global_
# A small GAN on Fashion-MNIST, or on your own images: trainkit train experiment=gan data.root=~/photos
defaults:
  - override /data: fashion_mnist
  - override /model: generator
  - override /task: gan
  - override /optimizer: adam
  - override /schedule: linear
  - override /hooks: [console, tensorboard, best, ema]

trainer:
  steps: 3000
data:
  batch_size: 64
optimizer:
  lr: 1.0e-3
schedule:
  min_factor: 0.1
hooks:
  ema:
    decay: 0.99
eval:
  at_least: 4
  every: 500steps
checkpoint:
  every: 500steps

# Values for one choice of a group. A generator would learn any augmentation as part of the data.
only_with:
  optimizer:
    adam: &short_memory {betas: [0.5, 0.99]}
    adamw: *short_memory
  model:
    generator: {latent: "${task.latent}"}
  data:
    fashion_mnist: {crop_padding: 0, flip: false}
    folder: &own_images
      require_classes: false
      image_size: 32
      crop_fraction: 1.0
      crop_area: [0.9, 1.0]
      crop_aspect: [1.0, 1.0]
      val_fraction: 0.1
    shards: *own_images

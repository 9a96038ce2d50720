defaults:
  - /shared/files@_here_
  - _self_

_target_: boxes
root: ???
batch_size: 16
format: null
classes: null
encoding: null
unlabelled: null
orientation: null
image_size: 512
train_size: 256
scale: [0.6, 1.4]
focus: 0.7
mosaic: 0.2
cache: true

defaults:
  - /shared/files@_here_
  - _self_

_target_: regression
root: ???
labels: null
targets: null
decimal: null
path_column: null
split_column: null
group_column: null
encoding: null
sheet: null
batch_size: 32
classes: null
image_size: null
train_size: null
crop_fraction: null
crop_area: [1.0, 1.0]
crop_aspect: [0.01, 100.0]
resolution: auto
flip: false
cache: true

# Options of folder, manifest, masks and shards.
defaults:
  - splits@_here_
  - _self_

workers: auto
val_fraction: 0.2
channels: 3
bands: null
pixel_range: auto
heic: true
verbatim_labels: false
mean: null
std: null
flip: true
vertical_flip: false
color_jitter: 0.0
erase: 0.0
transforms: []
skip_unreadable: false
max_pixels: 100000000
cache_dir: null
cache_limit_gb: 32.0

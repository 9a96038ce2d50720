# Options of folder, manifest and masks.
val_fraction: 0.2
split_seed: 0
fold: null
folds: null
channels: 3
mean: null
std: null
flip: true
vertical_flip: false
color_jitter: 0.0
erase: 0.0
transforms: []
skip_unreadable: false
max_pixels: 100000000
cache: true
cache_dir: null
cache_limit_gb: 32.0

defaults:
  - /shared/splits@_here_
  - _self_

_target_: audio
root: ???
batch_size: 32
workers: auto
labels: null
path_column: null
label_column: null
split_column: null
group_column: null
multi_label: null
label_separator: null
verbatim_labels: false
classes: null
encoding: null
sheet: null
val_fraction: 0.2
crop_seconds: 10.0
max_seconds: 600.0
skip_unreadable: false
cache_dir: null
cache_limit_gb: 32.0

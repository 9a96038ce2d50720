defaults:
  - /shared/files@_here_
  - _self_

_target_: masks
root: ???
batch_size: 8
images: null
masks: null
encoding: null
classes: null
ignore_index: null
keep_void: false
values: null
image_size: 256
scale: [0.7, 1.4]
resolution: 384
pad_multiple: null
cache: true

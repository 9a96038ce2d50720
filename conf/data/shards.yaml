defaults:
  - /shared/files@_here_
  - /shared/labelled@_here_
  - _self_

_target_: shards
root: ???
window: 8
index_dir: null
image_column: null
label_column: null
require_classes: null

defaults:
  - /shared/files@_here_
  - /shared/labelled@_here_
  - /shared/shards@_here_
  - _self_

_target_: shards
root: ???
image_column: null
label_column: null
require_classes: null

defaults:
  - /shared/files@_here_
  - /shared/labelled@_here_
  - _self_

_target_: folder
root: ???
require_classes: null
mask_extension: null
cache: true

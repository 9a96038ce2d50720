defaults:
  - labelled_text
  - /shared/shards@_here_
  - _self_

_target_: labelled_text_shards

defaults:
  - /shared/text@_here_
  - _self_

_target_: corpus
batch_size: 16
text_column: null

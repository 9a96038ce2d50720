defaults:
  - corpus
  - /shared/shards@_here_
  - _self_

_target_: corpus_shards

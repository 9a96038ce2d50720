defaults:
  - entities
  - /shared/shards@_here_
  - _self_

_target_: entity_shards

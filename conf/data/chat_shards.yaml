defaults:
  - chats
  - /shared/shards@_here_
  - _self_

_target_: chat_shards

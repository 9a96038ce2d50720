defaults:
  - /shared/text@_here_
  - /shared/text_rows@_here_
  - _self_

_target_: pairs
batch_size: 64
query_column: null
document_column: null
negative_column: null
label_column: null
query_prompt: null
document_prompt: null

defaults:
  - /shared/text@_here_
  - /shared/text_rows@_here_
  - _self_

_target_: entities
batch_size: 16
text_column: null
label_column: null
tag_names: null
widen_spans: false
verbatim_labels: false

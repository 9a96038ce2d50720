defaults:
  - /shared/text@_here_
  - /shared/text_rows@_here_
  - _self_

_target_: labelled_text
batch_size: 32
text_column: null
pair: true
label_column: null
classes: null
multi_label: null
label_separator: null
verbatim_labels: false

defaults:
  - /shared/files@_here_
  - /shared/labelled@_here_
  - _self_

_target_: manifest
labels: null
root: null
path_column: null
label_column: null
split_column: null
group_column: null
multi_label: null
label_separator: null
encoding: null
sheet: null
cache: true

# Options of labelled_text and chats.
defaults:
  - splits@_here_
  - _self_

split_column: null
group_column: null
max_eval_samples: null

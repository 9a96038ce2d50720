defaults:
  - /shared/text@_here_
  - /shared/text_rows@_here_
  - _self_

_target_: preferences
batch_size: 8
messages_column: null
prompt_column: null
chosen_column: null
rejected_column: null
system: null
chat_template: null
template_options: {}

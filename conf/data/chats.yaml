defaults:
  - /shared/text@_here_
  - /shared/text_rows@_here_
  - _self_

_target_: chats
batch_size: 8
messages_column: null
prompt_column: null
answer_column: null
system: null
chat_template: null
template_options: {}
verbatim_chats: false

# Options of labelled_text and chats.
split_seed: 0
split_column: null
group_column: null
max_eval_samples: null

# Options of labelled_text, chats and corpus.
root: ???
tokenizer: null
max_length: null
encoding: null
val_fraction: 0.1
skip_unreadable: false
sheet: null
max_row_length: 2000000
cache_dir: null
cache_limit_gb: 32.0

# Options of labelled_text, chats and corpus.
root: ???
tokenizer: null
max_length: null
encoding: null
val_fraction: 0.1
skip_unreadable: false
cache_dir: null

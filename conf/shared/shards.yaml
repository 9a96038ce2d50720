# Options of shards, whatever they hold.
window: 8
full_shuffle: true
index_dir: null

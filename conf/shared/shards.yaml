# Options of shards, whatever they hold.
window: 8
index_dir: null
cache_limit_gb: 32.0

# Options of every source that divides its samples itself.
split_seed: 0
split_by: stratified
fold: null
folds: null
group_by: auto
group_pattern: null
group_file: null
keep_copies: false

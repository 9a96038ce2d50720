_target_: custom
train:
  _target_: ???
val: null
test: null
classes: null
num_classes: null
collate: null
self_sharded: false
input: null

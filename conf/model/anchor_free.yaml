_target_: anchor_free
name: resnet18.a1_in1k
pretrained: true
weights: null
width: 96
freeze_early: true
options: {}

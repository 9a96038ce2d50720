_target_: anchor_free
name: mobilenetv4_conv_small.e2400_r224_in1k
pretrained: true
weights: null
width: 64
freeze_early: true
options: {}

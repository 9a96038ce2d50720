_target_: fpn
name: resnet18.a1_in1k
pretrained: true
weights: null
width: 64
dropout: 0.1
auxiliary: true
options: {}

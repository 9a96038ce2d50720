_target_: torchvision
name: resnet18
pretrained: false
weights: null
options: {}

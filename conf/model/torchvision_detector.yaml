_target_: torchvision_detector
name: fcos_resnet50_fpn
pretrained: true
weights: null
options: {}

_target_: hf_detector
name: facebook/detr-resnet-50
revision: null
pretrained: true
options: {}

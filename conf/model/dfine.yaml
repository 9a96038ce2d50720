# D-FINE-S with COCO weights, for a GPU. experiment=detect gives it its authors' fine-tuning settings.
defaults:
  - hf_detector
  - _self_

name: ustc-community/dfine-small-coco

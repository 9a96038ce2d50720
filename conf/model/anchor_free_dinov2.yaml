defaults:
  - anchor_free
  - _self_

context: vit_small_patch14_dinov2.lvd142m

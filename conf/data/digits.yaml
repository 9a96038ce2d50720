_target_: digits
val_fraction: 0.2
crop_padding: 0
erase: 0.0
image_size: null

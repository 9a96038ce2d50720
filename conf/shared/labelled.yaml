# Options of folder, manifest and shards.
batch_size: 32
classes: null
image_size: null
train_size: null
crop_fraction: null
crop_area: [0.35, 1.0]
crop_aspect: [0.75, 1.3333]
resolution: auto

# @package _global_
# Classifies clips by a frozen Whisper encoder's features: trainkit train experiment=audio data.root=~/clips
# probe=false fine-tunes the encoder.
defaults:
  - override /data: audio
  - override /model: whisper
  - override /optimizer: adamw

probe: true
eval:
  at_least: 4
log:
  every: 10steps

only_with:
  probe:
    true:
      trainer: {steps: 500}
      data: {batch_size: 256}
      optimizer: {lr: 3.0e-3, weight_decay: 3.0}
      eval: {every: null}
      checkpoint: {every: null}
    false:
      trainer: {epochs: 5, precision: auto, clip_norm: 1.0}
      optimizer: {lr: 1.0e-4, weight_decay: 0.01, groups: {output_layer: {lr_scale: 30}}}
      schedule: {warmup: 0.5epochs}

_target_: whisper
name: openai/whisper-tiny
revision: null
pretrained: true
window_seconds: 10.0
spec_augment: true

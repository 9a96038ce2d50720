# @package _global_
# LoRA on a chat model, from chosen and rejected answers: trainkit train experiment=dpo data.root=pairs.jsonl
defaults:
  - override /data: preferences
  - override /model: hf
  - override /task: dpo
  - override /optimizer: adamw

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: 16
trainer:
  epochs: 1
  precision: auto
  micro_batch_tokens: auto
  activation_checkpointing: auto
  clip_norm: 1.0
optimizer:
  lr: 5.0e-5
  weight_decay: 0.0
schedule:
  warmup: 10steps
eval:
  at_least: 3
checkpoint:
  every: 100steps
log:
  every: 10steps

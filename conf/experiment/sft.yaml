# @package _global_
# LoRA on a chat model, from chats or from prompts and answers: trainkit train experiment=sft data.root=chats.jsonl
defaults:
  - override /data: chats
  - override /model: hf
  - override /task: language_model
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
  lr: 5.0e-4
  weight_decay: 0.0
schedule:
  warmup: 10steps
task:
  max_tokens: 128
  temperature: 0.0
eval:
  at_least: 3
checkpoint:
  every: 100steps
log:
  every: 10steps

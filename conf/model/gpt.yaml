_target_: gpt
layers: 3
heads: 4
width: 128
dropout: 0.0
classic: false

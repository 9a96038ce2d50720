_target_: language_model
pack: true
samples: 3
max_tokens: 256
temperature: 0.8
metrics: []
max_answers: null

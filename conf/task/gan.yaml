_target_: gan
latent: 64
width: 32
gradient_penalty: 0.1
generator_every: 1

_target_: gan
latent: 64
width: 32
gradient_penalty: 1.0
generator_every: 1

_target_: generator
latent: 64
width: 32

_target_: generator
latent: ${task.latent}
width: 32

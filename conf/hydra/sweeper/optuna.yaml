# trainkit drives Optuna itself, so this names no Hydra plugin.
_target_: optuna
n_trials: 20 # in all, counting those that the sweep's folder already has
direction: null # maximize or minimize; null follows the monitor
params: null # the space, as overrides would give it
sampler:
  _target_: optuna.samplers.TPESampler
  seed: 0
storage: null # an Optuna database that also gets each finished trial
study_name: null

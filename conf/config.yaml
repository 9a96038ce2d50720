# The default primary config. A config.yaml in --config-dir replaces it, and starts the same way.
defaults:
  - base
  - _self_

# @package hydra
# trainkit makes the run folder itself, once the config is valid, and puts .hydra/ in it.
run:
  dir: .
sweep:
  dir: .
  subdir: .

_target_: constant

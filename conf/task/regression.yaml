_target_: regression
loss: mse

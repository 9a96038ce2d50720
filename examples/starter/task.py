"""The task: what to compute on a batch. trainkit calls backward and steps the optimizer."""

import torch.nn.functional as F

import trainkit


class Forecast(trainkit.Task):
    monitor = "val/mae"

    def train_step(self, model, batch):
        return F.mse_loss(model(batch["history"]), batch["future"])

    def eval_step(self, model, batch):
        """Scalars are averaged over the split and logged."""
        prediction = model(batch["history"])
        error = prediction - batch["future"]
        return {"loss": error.square().mean(), "mae": error.abs().mean(), "prediction": prediction}

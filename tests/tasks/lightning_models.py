"""Ordinary LightningModules, which know nothing of trainkit."""

import lightning
import torch
import torch.nn.functional as F
import torchmetrics
from torch import nn
from torch.optim import lr_scheduler


def points(count=80, seed=0):
    inputs = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return torch.utils.data.TensorDataset(inputs, inputs[:, :3].argmax(1))


class Classifier(lightning.LightningModule):
    def __init__(self, form="alone", lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
        self.f1 = torchmetrics.F1Score("multiclass", num_classes=3, average="macro")
        self.ranking = torchmetrics.AUROC("multiclass", num_classes=3)  # its state holds the logits themselves
        self.train_f1 = self.f1.clone()
        self.scale = 1.0

    def forward(self, inputs):
        return self.net(inputs)

    def on_train_epoch_start(self):
        self.scale = 1 + self.current_epoch / 10
        if self.lr_schedulers() is None and self.hparams.form == "by_hand":
            self.optimizers().param_groups[0]["lr"] *= 0.5

    def on_train_epoch_end(self):
        if self.hparams.form == "alone":
            self.log("train_epoch_f1", self.train_f1)

    def on_after_backward(self):
        self.net[2].bias.grad.zero_()

    def training_step(self, batch, batch_idx):
        logits = self(batch[0])
        loss = F.cross_entropy(logits, batch[1]) * (1 + self.current_epoch + batch_idx / 7 + self.global_step / 50)
        self.ranking(logits, batch[1])
        self.log("train_auroc", self.ranking)
        self.log("train_loss", loss, prog_bar=True)
        self.log_dict({"train_acc": (logits.argmax(1) == batch[1]).float().mean()})
        self.train_f1(logits, batch[1])
        self.log("train_f1", self.train_f1)
        return {"loss": loss, "logits": logits}

    def validation_step(self, batch, batch_idx):
        logits = self(batch[0])
        self.f1(logits, batch[1])
        self.log("val_loss", F.cross_entropy(logits, batch[1]))
        self.log_dict({"val_f1": self.f1, "val/index": float(batch_idx)})

    def test_step(self, batch, batch_idx):
        self.log("test_largest", self(batch[0]).amax(1).mean())

    def configure_optimizers(self):
        form = self.hparams.form
        optimizer = torch.optim.Adam(self.net[2].parameters() if form == "part" else self.parameters(), self.hparams.lr)
        if form == "lists":
            return [optimizer], [lr_scheduler.StepLR(optimizer, 1, 0.5)]
        if form == "by_step":
            scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=self.trainer.estimated_stepping_batches)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
        if form == "every_third_step":
            return [optimizer], [{"scheduler": lr_scheduler.StepLR(optimizer, 1), "interval": "step", "frequency": 3}]
        if form == "closure":
            return torch.optim.LBFGS(self.parameters())
        if form == "plateau":
            scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}
        return optimizer

"""One pass over `batches` in each library, with its defaults for progress, logging and saving."""

import logging
import warnings

import torch.nn.functional as F


def bare(model, optimizer, batches, device):
    for inputs, targets in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs.to(device)), targets.to(device)).backward()
        optimizer.step()


def lightning(model, optimizer, batches, device):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            loss = F.cross_entropy(self.model(batch[0]), batch[1])
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return optimizer

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        lightning.Trainer(accelerator=device, devices=1, max_epochs=1).fit(Module(), batches)


def ignite(model, optimizer, batches, device):
    from ignite.engine import create_supervised_trainer

    create_supervised_trainer(model, optimizer, F.cross_entropy, device=device).run(batches)


def accelerate(model, optimizer, batches, device):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=device == "cpu")
    model, optimizer, batches = accelerator.prepare(model, optimizer, batches)
    for inputs, targets in batches:
        optimizer.zero_grad()
        accelerator.backward(F.cross_entropy(model(inputs), targets))
        optimizer.step()


def mmengine(model, optimizer, batches, device):
    from mmengine.model import BaseModel
    from mmengine.optim import OptimWrapper
    from mmengine.runner import Runner

    class Module(BaseModel):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, inputs, targets, mode):
            return {"loss": F.cross_entropy(self.model(inputs), targets)}

    class OnDevice(Runner):
        def wrap_model(self, _, module):  # it would take a GPU whenever there is one
            return module.to(device)

        @staticmethod
        def build_dataloader(loader, **_):
            return loader

    length = {"by_epoch": True, "max_epochs": 1}
    OnDevice(Module(), "mmengine", batches, train_cfg=length, optim_wrapper=OptimWrapper(optimizer)).train()

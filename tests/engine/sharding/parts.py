"""Small models with blocks, written as a user would write them."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import DTensor

import trainkit


class Block(nn.Module):
    def __init__(self, noisy):
        super().__init__()
        self.up, self.down = nn.Linear(7, 11), nn.Linear(11, 7)
        self.norm = nn.BatchNorm1d(7) if noisy else nn.LayerNorm(7)
        self.gate = nn.Parameter(torch.tensor(0.5))
        self.noisy = noisy

    def forward(self, hidden):
        change = self.down(F.dropout(self.up(self.norm(hidden)).tanh(), 0.3 * self.noisy, self.training))
        return hidden + self.gate * change * (random.random() if self.noisy and self.training else 1)


class Net(nn.Module):
    """Its sizes divide by neither 3 nor 4, two rows leave a rank with none, and one weight is tied."""

    def __init__(self, noisy=False, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.embed = nn.Linear(4, 7)
        self.blocks = nn.ModuleList(Block(noisy) for _ in range(2))
        self.narrow, self.again = nn.Linear(7, 2), nn.Linear(7, 2)
        self.again.weight = self.narrow.weight
        self.unused = nn.Linear(2, 2)
        self.head = nn.Linear(2, 3)

    def forward(self, inputs):
        hidden = self.scale * self.embed(inputs)
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(self.narrow(hidden) + self.again(hidden).tanh())


class InPlace(nn.Module):
    """A dense layer's output for 3-D input is a view."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4)) for _ in range(2))

    def forward(self, inputs):
        hidden = inputs[:, None]
        for block in self.blocks:
            hidden = block(hidden).add_(hidden)
        return hidden[:, 0, :3]


def pretrained(num_classes: int, restoring: bool = False):
    """Records what each rank was made to hold."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 4), Net(seed=1 if restoring else 2), nn.Linear(3, num_classes))
    pretrained.built.append((restoring, sum(p.numel() for p in model.parameters() if not p.is_meta)))
    return model


pretrained.built = []


class Generating(trainkit.Task):
    """The number of forward passes in an evaluation depends on the samples."""

    def train_step(self, model, batch):
        return F.cross_entropy(model(batch[0]), batch[1])

    def eval_step(self, model, batch):
        inputs = batch[0]
        for _ in range(1 + int(batch[1][0])):
            inputs = F.pad(model(inputs), (0, 1))
        return {"spread": inputs.square().mean() + model.head.weight.sum()}


class Taught(trainkit.Task):
    def __init__(self):
        super().__init__()
        self.teacher = trainkit.Frozen(Net(noisy=True, seed=5))

    def train_step(self, model, batch):
        assert isinstance(self.teacher.model.embed.weight, DTensor) == self.single_pass
        return F.mse_loss(model(batch[0]), self.teacher(batch[0]))


class Overflowing(trainkit.Task):
    """In the second step, only rows that one rank holds get an infinite gradient."""

    calls = 0

    def train_step(self, model, batch):
        self.calls += 1
        spike = model.embed.weight[0, 0] - model.embed.weight[0, 0].detach()
        return 0.01 * F.cross_entropy(model(batch[0]), batch[1]) + spike * (1e38 if self.calls == 2 else 0)

    def eval_step(self, model, batch):
        return F.cross_entropy(model(batch[0]), batch[1])


class Masked(trainkit.Task):
    """Samples of class 0 have no target, so some micro-batches have no loss."""

    def train_step(self, model, batch):
        return F.cross_entropy(model(batch[0]), batch[1], ignore_index=0)

    def count_targets(self, model, batch):
        return (batch[1] != 0).sum()


class MaskedByHand(trainkit.Task):
    """Without a target, a mean is 0 / 0 and so is its gradient. Only the loss `rare` trains `unused` and `scale`."""

    def __init__(self, always=True):
        super().__init__()
        self.always = always
        self.scale = nn.Parameter(torch.ones(()))

    def train_step(self, model, batch):
        scores, mask = model(batch[0]), self._is_rare(batch).float()
        errors = (self.scale * model.unused(scores[:, :2])).square().sum(1)
        losses = {"rare": (errors * mask).sum() / mask.sum()}
        return {"loss": losses | ({"usual": F.cross_entropy(scores, batch[1])} if self.always else {})}

    def count_targets(self, model, batch):
        return {"rare": int(self._is_rare(batch).sum())}

    def _is_rare(self, batch):
        return batch[0][:, 0] > 1


class Wandering(Net):
    """From the third step on, it leaves out a block: on all ranks, or with `apart`, another one on each."""

    def __init__(self, apart=False):
        super().__init__()
        self.blocks.append(nn.Sequential(nn.Linear(7, 7)))
        self.apart, self.calls = apart, 0

    def forward(self, inputs):
        self.calls += 1
        left_out = None if self.calls < 3 else torch.distributed.get_rank() if self.apart else self.calls % 3
        hidden = self.embed(inputs)
        for number, block in enumerate(self.blocks):
            hidden = hidden if number == left_out else block(hidden)
        return self.head(self.narrow(hidden))

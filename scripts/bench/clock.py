"""One way of timing for every contender: from inside the model, whoever calls it."""

import io
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import torch
from torch import nn

WARM_UP_STEPS = 10


class Timed(nn.Module):
    """Notes when the step after the warm-up begins, and when the last one does."""

    channels_last = True

    def __init__(self, model, steps):
        super().__init__()
        self.model, self.steps, self.moments, self.calls = model, steps, [], [0]

    def forward(self, inputs):
        self.calls[0] += self.training
        if self.training and self.calls[0] in (WARM_UP_STEPS, self.steps):
            if inputs.is_cuda:
                torch.cuda.synchronize()
            self.moments.append(time.perf_counter())
        return self.model(inputs)

    def seconds_a_step(self):
        return (self.moments[1] - self.moments[0]) / (self.steps - WARM_UP_STEPS)


@contextmanager
def quietly(threads=None):
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        torch.set_num_threads(before)

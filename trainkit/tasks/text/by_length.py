from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainkit.data.text.lengths import Lengths, groups_by_length
from trainkit.foundations.model_calls import call_model, scores_of
from trainkit.foundations.nested import to_device


def by_length(model: Any, lengths: Lengths, **inputs: Tensor) -> Tensor:
    """The model's row for each text. Texts of a similar length go through it together, so little is padding."""
    device = inputs["input_ids"].device
    groups = groups_by_length(lengths, device)
    scores = []
    for group in groups:
        rows = to_device(torch.from_numpy(group), device)
        trimmed = {name: tensor[rows, : lengths[group[-1]]] for name, tensor in inputs.items()}
        scores.append(scores_of(call_model(model, trimmed)))
    return torch.cat(scores)[to_device(torch.from_numpy(np.concatenate(groups).argsort()), device)]

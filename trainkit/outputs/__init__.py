"""What a trained model gives: how it is run, what its numbers mean, and how `predict` writes them."""

from trainkit.outputs.classes import Classes
from trainkit.outputs.masks import Masks

__all__ = ["Classes", "Masks"]

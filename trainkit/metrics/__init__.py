"""Metrics accumulate on one rank's device. The engine merges the ranks' states."""

from trainkit.metrics.means import MeanOf
from trainkit.metrics.sections import Figure, Gallery, Matrix, Plot, Table

__all__ = ["Figure", "Gallery", "Matrix", "MeanOf", "Plot", "Table"]

"""Optimizers, their parameter groups, and learning-rate schedules."""

from trainkit.optim.groups import OptimizerRecipe
from trainkit.optim.schedule import Schedule

__all__ = ["OptimizerRecipe", "Schedule"]

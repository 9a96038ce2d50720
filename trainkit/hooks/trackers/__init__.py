"""Experiment trackers. The run's folder is the only source of what they get.

A hook (`hooks`) starts a courier process (`dispatch`, `courier`). That reads the rows which no resume will rewrite
(`backlog`), and hands them to one tracker's `Connection` (`mlflow`, `wandb`). Only the courier imports the tracker's
library, so its threads, locks, random draws and waits never reach training.
"""

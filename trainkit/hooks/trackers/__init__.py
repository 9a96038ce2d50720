"""Experiment trackers. The run's folder is the only source of what they get.

A hook (`hooks`) starts an upload process (`dispatch`, `upload_process`). That reads the rows which no resume will
rewrite (`backlog`), and hands them to one tracker's `Connection` (`mlflow`, `wandb`). Only that process imports the
tracker's library, so its threads, locks, random draws and waits never reach training.
"""

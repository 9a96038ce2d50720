"""Metrics accumulate on one rank's device. The engine merges the ranks' states."""

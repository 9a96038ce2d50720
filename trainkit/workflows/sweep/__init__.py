"""Sweeps: `start` plans the trials, `pool` isolates them, `display` shows them."""

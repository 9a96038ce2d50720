"""What the commands do about `run.mirror`."""

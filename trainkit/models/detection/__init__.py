"""Object detectors. `base.py` says what they have in common."""

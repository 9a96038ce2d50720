"""`trainkit doctor`."""

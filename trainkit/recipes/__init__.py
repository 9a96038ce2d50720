"""Tasks that stand on the same footing as a user's. Each is one file, to be copied and changed."""

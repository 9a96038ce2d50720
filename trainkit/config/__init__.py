"""Overrides in, a plain mapping out. Never imports torch."""

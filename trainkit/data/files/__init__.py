"""Data sets made of image files: class folders, label tables and masks."""

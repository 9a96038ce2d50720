"""The tiny data sets of `trainkit sample`. Each function fills a folder, and always with the same files."""

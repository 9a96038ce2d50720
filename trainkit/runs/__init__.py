"""The run folder: its layout, its file formats, and reading results back."""

"""Images with boxes: `source.py` has the options, and `formats.py` leads to the readers."""

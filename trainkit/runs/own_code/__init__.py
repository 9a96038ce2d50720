"""The copy that a run keeps of the user's own source files. Nothing here needs torch."""

"""Text: from files to tokens in a cache, and from there to batches."""

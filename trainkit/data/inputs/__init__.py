"""What a trained model takes: how `predict` reads it, and what `export` traces with."""

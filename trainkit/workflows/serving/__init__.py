"""`trainkit serve`: a trained model behind HTTP."""

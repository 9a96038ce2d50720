"""A plain mapping in, a `Trainer` out."""

"""A frozen model's features: computed once, kept on disk, and trained on in the samples' place."""

"""`trainkit audit`: wrong labels, near-duplicates and outliers, found through a frozen model's features."""

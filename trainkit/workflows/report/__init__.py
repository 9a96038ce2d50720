"""Self-contained HTML pages. They are made from a folder's JSON files alone, without torch."""

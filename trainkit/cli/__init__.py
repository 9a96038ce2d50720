"""One module for each command. Each has `EXAMPLES`, `add_arguments` and `run`, and imports torch late."""

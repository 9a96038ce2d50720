"""Column types, named as in Hugging Face's `datasets`. Each finds its columns in a file, and parses their cells."""

"""Images, whatever they are stored in: decoding, scanning and caching."""

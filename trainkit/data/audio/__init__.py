"""Audio clips: decoding, the source that `data=audio` names, and its splits."""

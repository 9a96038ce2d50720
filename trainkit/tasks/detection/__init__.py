"""`task=detection`, and the gallery of its worst images."""

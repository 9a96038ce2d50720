"""Built-in models. One that sets `channels_last = True` is known to be safe in that layout."""

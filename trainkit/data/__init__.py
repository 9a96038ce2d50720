"""Where samples come from, in what order, and how they reach the device."""

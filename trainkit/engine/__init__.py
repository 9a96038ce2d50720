"""The training loop. `trainer` gives the order of events; each other module does one part."""

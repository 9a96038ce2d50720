"""Each reader turns one kind of storage into rows. Readers neither print nor use the process group."""

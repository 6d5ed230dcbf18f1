"""The three panels: memory, load, and one for each kind of work."""

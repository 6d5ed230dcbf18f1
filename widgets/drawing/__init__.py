"""Cells, colours, bars and charts. Nothing here knows what a run is."""

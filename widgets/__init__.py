"""Draws a Snapshot. Nothing here reads a file or a clock."""

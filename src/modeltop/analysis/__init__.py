"""Turns events and samples into steps, and steps into a Snapshot. Nothing here does I/O or reads a clock."""

"""Folds events and samples into a Snapshot. Nothing here does I/O or reads a clock."""

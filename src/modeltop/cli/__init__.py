"""The commands, a file for each. `entry.py` finds the one that was asked for."""

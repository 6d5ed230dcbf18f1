"""Measures the machine and its processes. Linux is read through /proc, the rest through psutil."""

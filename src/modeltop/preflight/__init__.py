"""Looks at a command's files before it runs, and at its output afterwards. It reads headers, never weights."""

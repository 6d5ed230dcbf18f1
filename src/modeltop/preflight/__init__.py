"""Looks at the files of a command before it runs. It reads headers, never weights."""

"""Turns the bytes of a log into events."""

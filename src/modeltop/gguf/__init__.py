"""Reads facts from the headers of model files. Any of them may be damaged or half-written."""

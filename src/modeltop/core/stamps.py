"""Tells whether a file is still the one that a job read or wrote, even under another name."""

import os
from collections.abc import Iterable


def stamp_of(files: Iterable[os.stat_result]) -> str:
    """Their size and the time of their last change, for a file or a model's shards."""
    files = list(files)
    return f"{sum(file.st_size for file in files)}-{max((file.st_mtime_ns for file in files), default=0)}"

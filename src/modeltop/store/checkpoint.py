"""The analysis so far, so that opening a long run costs no more than opening a short one.

It is only a cache, until part of the log has been dropped: from then on it alone knows what that part said.
"""

import json
import os

from modeltop import __version__, codec
from modeltop.analysis.fold import Analysis
from modeltop.store import home


def save(folder: str, analysis: Analysis, durable: bool = False) -> None:
    data = json.dumps({"version": __version__, "state": codec.encode(analysis)}, separators=(",", ":"))
    home.replace_file(os.path.join(folder, home.CHECKPOINT), data.encode(), sync=durable)


def load(folder: str, any_version: bool) -> Analysis | None:
    """Another version may read the same log better, so its checkpoint is used only where it must be."""
    try:
        with open(os.path.join(folder, home.CHECKPOINT), "rb") as file:
            saved = json.load(file)
        return codec.decode(Analysis, saved["state"]) if any_version or saved["version"] == __version__ else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None

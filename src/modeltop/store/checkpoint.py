"""The analysis so far, so that opening a long run costs no more than opening a short one.

It is only a cache, until part of the log has been dropped: from then on it alone knows what that part said.
"""

import json
import os

from modeltop.analysis.run import Analysis
from modeltop.core import codec
from modeltop.store import home
from modeltop.store.fingerprint import analysis_fingerprint


def save(folder: str, analysis: Analysis, durable: bool = False) -> None:
    data = json.dumps({"written_by": analysis_fingerprint(), "state": codec.encode(analysis)}, separators=(",", ":"))
    home.replace_file(os.path.join(folder, home.CHECKPOINT), data.encode(), sync=durable)


def load(folder: str, any_version: bool) -> Analysis | None:
    """Another version may read the same log better, so its checkpoint is used only where it must be."""
    try:
        with open(os.path.join(folder, home.CHECKPOINT), "rb") as file:
            saved = json.load(file)
        usable = any_version or saved["written_by"] == analysis_fingerprint()
        return codec.decode(Analysis, saved["state"]) if usable else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None

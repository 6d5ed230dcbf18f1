"""A job can work in a folder whose path is closed to its user, as after `sudo -u`. This reaches its files."""

import contextlib
import os

from modeltop.probes.system import LINUX

_held: dict[str, str] = {}


def is_closed(folder: str) -> bool:
    """Whether we may not follow its path."""
    try:
        os.stat(folder)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def way_into(folder: str, pid: int) -> str | None:
    """Another path to the folder that this process works in. It still holds when the process has ended."""
    if LINUX and folder not in _held:
        with contextlib.suppress(OSError):
            _held[folder] = f"/proc/self/fd/{os.open(f'/proc/{pid}/cwd', os.O_PATH)}"
    return _held.get(folder)

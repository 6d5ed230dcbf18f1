"""The state folder, and the lock that shows a live recorder. `status` imports this, so it stays light."""

import fcntl
import os
from collections.abc import Iterable

LOCK = "recorder.lock"
RUN = "run.json"
SAMPLES = "samples.jsonl"
OUTPUT = "output.log"
SUMMARY = "snapshot.json"
CHECKPOINT = "checkpoint.json"
HOOK = "on-event"


def state_folder() -> str:
    if chosen := os.environ.get("MODELTOP_HOME"):
        return os.path.abspath(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_state_dir("modeltop")


def runs_folder() -> str:
    return os.path.join(state_folder(), "runs")


def run_folders() -> list[str]:
    """The newest first: ids sort by time."""
    runs = runs_folder()
    try:
        with os.scandir(runs) as entries:
            return sorted((entry.path for entry in entries if entry.is_dir() and entry.name[0] != "."), reverse=True)
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_held(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(lock, fcntl.LOCK_UN)
    return False


def has_recorder(folder: str) -> bool:
    try:
        with open(os.path.join(folder, LOCK), "rb") as lock:
            return is_held(lock.fileno())
    except OSError:
        return False


def private(path: str, flags: int) -> int:
    """An opener for files that only their user may read."""
    return os.open(path, flags, 0o600)


def replace_file(path: str, data: bytes | Iterable[bytes], sync: bool = False) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = f"{path}.{os.getpid()}.new"
    try:
        with open(draft, "wb", opener=private) as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        if os.path.exists(draft):
            os.unlink(draft)
        raise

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
DEBUG_LOG = "recorder.log"  # in the state folder, since a run that fails to start leaves no folder of its own


def state_folder() -> str:
    """Where modeltop keeps everything."""
    if chosen := os.environ.get("MODELTOP_HOME"):
        return os.path.abspath(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_state_dir("modeltop")


def is_debugging() -> bool:
    """Whether the user has asked for tracebacks, and for the recorder's debug log."""
    return bool(os.environ.get("MODELTOP_DEBUG"))


def runs_folder() -> str:
    """Where the records are."""
    return os.path.join(state_folder(), "runs")


def run_folders() -> list[str]:
    """Every record, the newest first: ids sort by time."""
    runs = runs_folder()
    try:
        with os.scandir(runs) as entries:
            return sorted((entry.path for entry in entries if entry.is_dir() and entry.name[0] != "."), reverse=True)
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_held(lock: int) -> bool:
    """Whether a recorder holds this lock."""
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(lock, fcntl.LOCK_UN)
    return False


def has_recorder(folder: str) -> bool:
    """Whether a recorder is writing this record now."""
    try:
        with open(os.path.join(folder, LOCK), "rb") as lock:
            return is_held(lock.fileno())
    except OSError:
        return False


def private(path: str, flags: int) -> int:
    """An opener for files that only their user may read."""
    return os.open(path, flags, 0o600)


def replace_file(path: str, data: bytes | Iterable[bytes], sync: bool = False) -> None:
    """Writes a file so that a reader sees the old one or the new one, never a part."""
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

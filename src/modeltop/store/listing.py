"""Each run's summary, from its cache where that can be trusted. `status` imports this, so it stays light."""

import os

from modeltop.core.errors import UserError
from modeltop.store import home, summary_cache
from modeltop.store.summary_cache import Summary


def summary_of(folder: str) -> Summary:
    """A record that cannot be opened has the outcome `unknown`, and an `error`."""
    name = os.path.basename(folder)
    if (summary := summary_cache.read(folder)) is not None:
        return summary | {"id": name}
    from modeltop.store.record_source import summarize_record

    try:
        return summarize_record(folder) | {"id": name}
    except (UserError, OSError) as error:
        unknown = dict.fromkeys(("pid", "recorder_pid", "started", "cause", "seconds", "task", "figures"))
        told = {"id": name, "name": name, "command": [], "outcome": "unknown", "status": "unreadable"}
        return unknown | told | {"live": home.has_recorder(folder), "error": str(error)}


def is_starting(folder: str) -> bool:
    return not os.path.exists(os.path.join(folder, home.RUN)) and home.has_recorder(folder)


def summaries() -> list[Summary]:
    return [summary_of(folder) for folder in home.run_folders() if not is_starting(folder)]


def live_summaries() -> list[Summary]:
    """A run that ended has no lock file, so most records cost one look."""
    unfinished = (folder for folder in home.run_folders() if os.path.exists(os.path.join(folder, home.LOCK)))
    found = (summary_of(folder) for folder in unfinished if not is_starting(folder))
    return [summary for summary in found if summary["live"]]


def disk_use(run_id: str) -> int:
    try:
        with os.scandir(os.path.join(home.runs_folder(), run_id)) as entries:
            return sum(entry.stat().st_blocks * 512 for entry in entries)
    except OSError:
        return 0

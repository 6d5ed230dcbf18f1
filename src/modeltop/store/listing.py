"""Each run's summary, from its cache where that can be trusted. `status` imports this, so it stays light."""

import json
import os
from typing import Any

from modeltop.core.errors import UserError
from modeltop.store import home
from modeltop.store.fingerprint import analysis_fingerprint

Summary = dict[str, Any]


def write_cache(folder: str, summary: Summary, samples_size: int) -> None:
    cache = {"written_by": analysis_fingerprint(), "samples_size": samples_size, "summary": summary}
    home.replace_file(os.path.join(folder, home.SUMMARY), json.dumps(cache).encode())


def _cached(folder: str) -> Summary | None:
    try:
        with open(os.path.join(folder, home.SUMMARY), "rb") as file:
            cache = json.load(file)
        summary: Summary = cache["summary"]
        if summary["live"]:
            fresh = home.has_recorder(folder)
        else:
            fresh = cache["samples_size"] == os.path.getsize(os.path.join(folder, home.SAMPLES))
        return summary if fresh and cache["written_by"] == analysis_fingerprint() else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def summary_of(folder: str) -> Summary:
    """A record that cannot be opened has the outcome `unknown`, and an `error`."""
    name = os.path.basename(folder)
    if (summary := _cached(folder)) is not None:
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

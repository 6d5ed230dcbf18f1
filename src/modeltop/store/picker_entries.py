"""What the picker offers, and which processes are recorded already."""

import os
import shlex
from typing import Literal, NamedTuple

from modeltop.analysis.snapshots import default_name
from modeltop.core.names import Outcome
from modeltop.core.text import mask_command, one_line
from modeltop.probes import discover, process
from modeltop.store import home, listing, record

Group = Literal["live", "process", "past"]
_MOST_PAST = 200


class Entry(NamedTuple):
    """A run or a process. `key` is the run's id, or the pid."""

    group: Group
    key: str
    name: str
    detail: str
    outcome: Outcome | None = None
    seconds: float | None = None
    started: float | None = None


def recorded_pids() -> dict[int, str]:
    """The folder of the live run that each pid leads."""
    found: dict[int, str] = {}
    for summary in listing.live_summaries():
        folder = os.path.join(home.runs_folder(), summary["id"])
        run, _ = record.read_run(folder)
        if record.is_ours(folder, run):
            found |= {pid: folder for pid in (run.pid, summary["pid"]) if pid}
    return found


def folder_recording(pid: int, recorded: dict[int, str]) -> str | None:
    """A model process is recorded too where a process above it is."""
    above = discover.ancestors(pid) if discover.is_known_job(process.command(pid)) else ()
    return next((recorded[one] for one in (pid, *above) if one in recorded), None)


def entries() -> list[Entry]:
    """The live runs, the model processes that nothing records, and the past runs."""
    folders = [folder for folder in home.run_folders() if not listing.is_starting(folder)]
    shown = [f for n, f in enumerate(folders) if n < _MOST_PAST or os.path.exists(os.path.join(f, home.LOCK))]
    runs = [
        Entry(
            "live" if run["live"] else "past", run["id"], one_line(run["name"], 80),
            run["status"] if run["live"] else one_line(run.get("summary") or run.get("error") or ""),
            run["outcome"], run["seconds"], run["started"],
        )
        for run in map(listing.summary_of, shown)
    ]  # fmt: skip
    recorded = recorded_pids()
    processes = [
        Entry("process", str(one.pid), default_name(one.command), one_line(shlex.join(mask_command(one.command))),
              seconds=process.age(one.birth))
        for one in discover.model_processes()
        if folder_recording(one.pid, recorded) is None
    ]  # fmt: skip
    return [*(run for run in runs if run.group == "live"), *processes, *(run for run in runs if run.group == "past")]

"""`list` and `status`, here or on several machines."""

import json
import os
import time
from typing import Any

from modeltop.cli.shared.terminal import note, say
from modeltop.store import listing, lookup

_PUBLIC = ("id", "name", "command", "pid", "recorder_pid", "started", "outcome", "cause", "seconds")
_MOST_IN_STATUS = 3


def status(run: str | None, hosts: tuple[str, ...]) -> int:
    if hosts:
        return _status_of_hosts(run, hosts)
    if run is None:
        lines = [summary["status"] for summary in listing.live_summaries()]
    elif (target := lookup.find(run)).step is None:
        lines = [listing.summary_of(target.path)["status"]]
    else:
        from modeltop.cli.shared import opening as sources
        from modeltop.reports.summary import status_line

        lines = [status_line(sources.read(target).snapshot())]
    if lines:
        more = [f"+{len(lines) - _MOST_IN_STATUS} more"] * (len(lines) > _MOST_IN_STATUS)
        say(" | ".join(lines[:_MOST_IN_STATUS] + more))
    return 0


def _status_of_hosts(run: str | None, hosts: tuple[str, ...]) -> int:
    from modeltop.cli.shared import remote
    from modeltop.core.text import one_line

    failed = False
    for answer in remote.ask_all(hosts, ["status", *(["--", run] if run else [])]):
        failed |= answer.problem is not None
        if answer.problem:
            note(answer.problem)
        elif line := one_line(answer.text).replace("#", ""):
            say(f"{answer.host:<{max(map(len, hosts))}}  {line}")
    return int(failed)


def list_runs(as_json: bool, hosts: tuple[str, ...]) -> int:
    runs, failed = _runs_of_hosts(hosts) if hosts else (_own_runs(), False)
    if as_json:
        say(json.dumps(runs, indent=2))
    elif runs:
        say("\n".join(_table(runs, bool(hosts))))
    elif not failed:
        note("there are no runs yet: start one with `modeltop run -- CMD`, or try `modeltop demo`")
    return int(failed)


def _own_runs() -> list[dict[str, Any]]:
    return [
        {key: summary[key] for key in _PUBLIC}
        | {"disk_bytes": listing.disk_use(summary["id"]), "error": summary.get("error")}
        for summary in listing.summaries()
    ]


def _runs_of_hosts(hosts: tuple[str, ...]) -> tuple[list[dict[str, Any]], bool]:
    from modeltop.cli.shared import remote

    runs, failed = [], False
    for answer in remote.ask_all(hosts, ["list", "--json"]):
        problem = answer.problem
        try:
            runs += [] if problem else [run | {"host": answer.host} for run in json.loads(answer.text)]
        except (ValueError, TypeError):
            problem = f"{answer.host}: its answer is not a list of runs"
        if problem:
            failed = True
            note(problem)
    return sorted(runs, key=lambda run: run.get("started") or 0, reverse=True), failed


def _table(runs: list[dict[str, Any]], with_host: bool) -> list[str]:
    from modeltop.core.text import one_line
    from modeltop.core.units import clock, count_of, size
    from modeltop.reports.table import aligned

    rows = [["HOST", "ID", "NAME", "STARTED", "TIME", "DISK", "OUTCOME"]]
    for run in runs:
        outcome = run["outcome"] + (f" ({run['cause']})" if run["cause"] else "")
        if run.get("error"):
            outcome = f"unreadable: {run['error'].replace(os.sep + run['id'], '')}"
        elif run["outcome"] in ("running", "ready") and run["recorder_pid"] is None:
            outcome += " (its recorder is gone)"
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"])) if run["started"] else "?"
        took = "?" if run["seconds"] is None else clock(run["seconds"])
        cells = [
            run.get("host", ""),
            run["id"],
            one_line(run["name"], 48),
            started,
            took,
            size(run.get("disk_bytes")),
            outcome,
        ]
        rows.append([one_line(str(cell)) for cell in cells])
    total = f"{count_of(len(runs), 'run')}, {size(sum(run.get('disk_bytes') or 0 for run in runs))} on disk"
    return [*aligned([row[not with_host :] for row in rows]), total]

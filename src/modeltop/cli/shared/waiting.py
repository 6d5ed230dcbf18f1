"""Waits for runs, stops them and deletes them."""

import os
import time
from collections.abc import Callable

from modeltop.cli.shared.terminal import note, say
from modeltop.core.errors import UserError
from modeltop.core.snapshot import Snapshot
from modeltop.core.units import count_of, signal_number, size
from modeltop.reports.as_text import verdict_text
from modeltop.store import home, listing, lookup, record
from modeltop.store.record_source import RecordSource

LEFT_RUNNING = 75
TIMED_OUT = 124
_SLOW_TO_STOP = 10.0


def exit_status(source: RecordSource) -> int:
    snapshot = source.snapshot()
    verdict, ended = snapshot.step.verdict, source.analysis.ended
    if verdict.outcome == "succeeded":
        return 0
    if snapshot.live or (ended and ended.how == "detached"):
        return LEFT_RUNNING
    number = signal_number(verdict.signal or "")
    return verdict.exit_code or (128 + number if number else 1)


def _wait_for(source: RecordSource, done: Callable[[Snapshot], bool], timeout: float | None = None) -> bool:
    """Until the run is over or `done`. False where time ran out."""
    began, seen = time.monotonic(), -1.0
    while True:
        source.poll()
        if source.analysis.now != seen or not source.has_recorder:
            seen, snapshot = source.analysis.now or 0, source.snapshot()
            if not snapshot.live:
                record.wait_for_recorder_to_leave(source.folder)
            if not snapshot.live or done(snapshot):
                return True
        waited = time.monotonic() - began
        if timeout is not None and waited >= timeout:
            return False
        time.sleep(0.05 if waited < 10 else 0.25 if waited < 60 else 0.5)


def wait(run: str, until_ready: bool, timeout: float | None) -> int:
    target = lookup.find(run)
    source = RecordSource(target.path, revive=True)

    def done(snapshot: Snapshot) -> bool:
        steps = source.steps() if target.step else []
        job = (
            steps[target.step - 1]
            if target.step and target.step <= len(steps)
            else None
            if target.step
            else snapshot.step
        )
        going = ("running",) if until_ready else ("running", "ready")
        return job is not None and job.verdict.outcome not in going

    if not _wait_for(source, done, timeout):
        note(f"{run} is {'not ready' if until_ready else 'still running'} after {timeout:g} s")
        return TIMED_OUT
    source.step_number = target.step
    snapshot = source.snapshot()
    verdict = snapshot.step.verdict
    say(verdict_text(verdict), to_stderr=True)
    if verdict.outcome == "ready" and until_ready:
        return 0
    if until_ready and verdict.outcome == "succeeded" and snapshot.step.traits.serves:
        note(f"{run} has stopped, so it is not ready")
        return 1
    return (verdict.exit_code or 1) if snapshot.live and verdict.outcome != "succeeded" else exit_status(source)


def _live_run(run: str, verb: str) -> RecordSource | None:
    """None where it has ended already."""
    live = listing.live_summaries()
    if run == "last" and len(live) > 1 and verb == "stop":
        raise UserError(f"{len(live)} runs are live, so say which to stop: {', '.join(one['id'] for one in live)}")
    source = RecordSource(lookup.find(run).path, revive=True)

    def can_be_asked(_: Snapshot) -> bool:
        """A recorder that took over a job which had gone is only writing the end."""
        winding_up = source.ours and source.analysis.took_over_at is not None and not source.job_is_alive()
        return source.has_recorder and not winding_up

    _wait_for(source, can_be_asked, timeout=10)
    if not source.snapshot().live:
        note(f"{run} has ended already: {source.snapshot().step.verdict.outcome}")
        return None
    if not source.ours:
        raise UserError(f"{run} is recorded on another machine or in another container: {verb} it there")
    return source


def stop(run: str, how: str) -> None:
    if (source := _live_run(run, "stop")) is None:
        return
    job = source.snapshot().step
    if how == "after_save":
        if not job.traits.can_stop_after_save:
            raise UserError(f"--after-save is for llama-imatrix, and {run} is not running it")
        note("waiting for the next save")
    asked_at = source.analysis.now or 0
    record.ask(source.folder, f"stop-{how}")

    def refused(snapshot: Snapshot) -> bool:
        if snapshot.refused_stop and (snapshot.refused_stop.seconds or 0) > asked_at:
            raise UserError(snapshot.refused_stop.text)
        return False

    if not _wait_for(source, refused, _SLOW_TO_STOP):
        if how == "SIGTERM":
            note(f"it has not ended yet: `modeltop stop --force {source.run.id}` kills it")
        _wait_for(source, refused)
    say(verdict_text(source.snapshot().step.verdict))


def detach(run: str) -> None:
    if source := _live_run(run, "detach"):
        record.ask(source.folder, "detach")
        _wait_for(source, lambda _: False)
        pid = source.snapshot().step.pid or source.run.pid
        say(f"{source.run.id} is no longer recorded. Its job runs on, as pid {pid}.")


def remove(runs: tuple[str, ...]) -> None:
    """All of them or none."""
    targets = [lookup.find(run) for run in runs]
    for run, target in zip(runs, targets, strict=True):
        if target.step is not None:
            raise UserError(f"{run} is one step: only a whole run can be deleted")
        if listing.summary_of(target.path)["live"]:
            raise UserError(f"{run} is live: `modeltop stop` ends its job, and `modeltop detach` only its recording")
    _delete(list(dict.fromkeys(target.path for target in targets)))


def prune(older_than: float) -> None:
    old = []
    for summary in listing.summaries():
        folder = os.path.join(home.runs_folder(), summary["id"])
        if (
            not summary["live"]
            and not summary.get("error")
            and time.time() - (summary["started"] + (summary["seconds"] or 0)) > older_than
        ):
            old.append(folder)
    _delete(old)


def _delete(folders: list[str]) -> None:
    freed = sum(listing.disk_use(os.path.basename(folder)) for folder in folders)
    for folder in folders:
        record.remove(folder)
    say(f"Deleted {count_of(len(folders), 'run')}, {size(freed)}.")

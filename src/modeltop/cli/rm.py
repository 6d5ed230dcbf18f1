"""`modeltop rm`."""

import os
import re
import sys
import time
from typing import NamedTuple

import click

from modeltop.cli.shared.options import Parsed, complete_run
from modeltop.cli.shared.terminal import is_in_foreground, note, say
from modeltop.core.errors import UserError
from modeltop.core.units import count_of, parse_duration, size
from modeltop.store import home, listing, lookup, record


class _Age(NamedTuple):
    """`doubt` says how it was understood, where it is often meant otherwise."""

    seconds: float
    doubt: str | None = None


def _age(text: str) -> _Age:
    seconds, typed = parse_duration(text), text.strip()
    if seconds and re.fullmatch(r"[\d.,]+", typed):
        return _Age(seconds, f"--older-than {typed} means {count_of(seconds, 'second')} (for days, write {typed}d)")
    if seconds and re.fullmatch(r"[\d.,]+\s*M", typed):
        minutes = seconds / 60
        months = f"for {count_of(minutes, 'month')}, write {minutes * 30:.10g}d"
        return _Age(seconds, f"--older-than {typed} means {count_of(minutes, 'minute')} ({months})")
    return _Age(seconds)


@click.command("rm")
@click.argument("runs", metavar="[RUN]...", nargs=-1, shell_complete=complete_run)
@click.option(
    "--older-than", type=Parsed("duration", _age), help="Delete every run that ended longer ago than this: 12h, 30d."
)
def command(runs: tuple[str, ...], older_than: _Age | None) -> None:
    """Delete runs that have ended."""
    if bool(runs) == (older_than is not None):
        raise click.UsageError("name the runs to delete, or give --older-than, but not both")
    folders = _folders_named(runs) if older_than is None else _folders_older_than(older_than.seconds)
    if older_than and older_than.doubt:
        _make_sure(older_than.doubt, len(folders))
    freed = sum(listing.disk_use(os.path.basename(folder)) for folder in folders)
    for folder in folders:
        record.remove(folder)
    say(f"Deleted {count_of(len(folders), 'run')}, {size(freed)}.")


def _make_sure(doubt: str, count: int) -> None:
    """Asks where somebody can answer. A script is only warned."""
    if not (count and os.isatty(0) and os.isatty(2) and is_in_foreground(0)):
        note(f"warning: {doubt}")
        return
    note(doubt)
    say(f"Delete {count_of(count, 'run')}? [y/N] ", to_stderr=True, end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UserError("nothing was deleted")


def _folders_named(runs: tuple[str, ...]) -> list[str]:
    """All of them, or an error."""
    targets = [lookup.find(run) for run in runs]
    for run, target in zip(runs, targets, strict=True):
        if target.step is not None:
            raise UserError(f"{run} is one step: only a whole run can be deleted")
        if listing.summary_of(target.path)["live"]:
            raise UserError(f"{run} is live: `modeltop stop` ends its job; `modeltop detach` ends only the recording")
    return list(dict.fromkeys(target.path for target in targets))


def _folders_older_than(seconds: float) -> list[str]:
    ended = [run for run in listing.summaries() if not run["live"] and not run.get("error")]
    old = [run for run in ended if time.time() - (run["started"] + (run["seconds"] or 0)) > seconds]
    return [os.path.join(home.runs_folder(), run["id"]) for run in old]

"""Opens what a command was given, and prints its report."""

import contextlib

from modeltop.cli.shared.terminal import say
from modeltop.core.snapshot import StepSnapshot
from modeltop.reports import as_json, as_text
from modeltop.store import lookup
from modeltop.store.log_source import LogSource
from modeltop.store.source import Source


def read(target: lookup.Target, revive: bool = False) -> Source:
    """All that there is of it now."""
    if target.is_record:
        from modeltop.store.record_source import RecordSource

        source: Source = RecordSource(target.path, target.step, revive)
    else:
        source = LogSource(target.path, step_number=target.step)
    source.poll()
    return source


def print_report(source: Source, in_json: bool = False) -> None:
    snapshot = source.snapshot()
    steps = source.steps() if source.step_number is None else [snapshot.step]
    for part in as_json.indented(as_json.report(snapshot, steps)) if in_json else [as_text.report(snapshot, steps)]:
        say(part, end="")
    say("")


def named_jobs(word: str) -> list[tuple[str, StepSnapshot]]:
    with contextlib.closing(read(lookup.find(word, files_too=True))) as source:
        snapshot, steps = source.snapshot(), source.steps()
    name = snapshot.run.name if snapshot.run else source.title
    if source.step_number is not None:
        return [(f"{name}:{source.step_number}", snapshot.step)]
    if len(steps) > 1 and snapshot.run:
        return [(f"{name}:{number}", step) for number, step in enumerate(steps, 1)]
    return [(name, snapshot.step)]

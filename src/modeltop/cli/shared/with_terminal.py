"""`run --tty`: the job keeps the user's terminal, and the monitor goes beside it."""

import contextlib
import os
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from modeltop.cli.shared import launch, terminal
from modeltop.cli.shared.relay import Relay
from modeltop.cli.shared.waiting import exit_status, wait_for
from modeltop.probes import tmux
from modeltop.reports.as_text import verdict_text
from modeltop.store import home, starter
from modeltop.store.record_source import RecordSource

_SIDE_BY_SIDE_FROM = 160  # columns


def run(orders: starter.Orders) -> int:
    """Launches the job on a terminal, passes that on until the job ends, and returns the exit status."""
    relay = Relay()
    orders = replace(orders, terminal=relay.terminal, stdin=relay.copy)
    folder, warnings, _ = launch.launch(orders)
    with launch.telling_on_failure(folder):
        for warning in warnings:
            terminal.note(f"warning: {warning}")
        source = RecordSource(folder, revive=True)
        with _monitor_beside(source.run.id):
            relay.run(is_over=lambda: source.poll() and not source.snapshot().live)
        wait_for(source, lambda _: False)
        terminal.say("\n" + verdict_text(source.snapshot().step.verdict, source.board()), to_stderr=True)
        return exit_status(source)


@contextlib.contextmanager
def _monitor_beside(run_id: str) -> Iterator[None]:
    """In tmux, a pane shows the run for as long as it lasts. Elsewhere the user is told how to see it."""
    ours = tmux.pane_of(os.getpid(), os.ttyname(0)) if "TMUX" in os.environ else None
    glyphs = "--ascii" if terminal.ascii_only() else "--no-ascii"
    view = ("env", f"MODELTOP_HOME={home.state_folder()}", sys.executable, "-m", "modeltop", "view", glyphs, run_id)
    beside = ours and ours.split(view, side_by_side=os.get_terminal_size(0).columns >= _SIDE_BY_SIDE_FROM)
    if beside is None:
        terminal.note(f"the job uses this terminal, and ends if it closes. To watch elsewhere: modeltop view {run_id}")
    try:
        yield
    finally:
        if beside:
            beside.close()

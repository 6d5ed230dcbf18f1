"""`run` and `attach`: start a recorder, then follow its run in the way that was asked for."""

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

import click

from modeltop.cli.shared import terminal
from modeltop.core.errors import UserError
from modeltop.core.text import one_line
from modeltop.core.units import parse_size
from modeltop.store import starter


@dataclass(frozen=True)
class Options:
    """The options that `run` and `attach` share."""

    name: str | None = None
    detach: bool = False
    plain: bool = False
    hold: bool = False
    keep_env: bool = False
    min_free: str | None = None
    on_event: str | None = None
    max_log: int = 2**30

    @property
    def floor(self) -> str | None:
        """The guard's floor as it was typed, or None for no guard."""
        return self.min_free if self.min_free and parse_size(self.min_free, whole=2**40) else None

    def orders(self) -> starter.Orders:
        """The part of a recorder's orders that these options give."""
        if self.name == "last":
            raise click.UsageError("a run cannot be named `last`, which means the newest one")
        try:
            folder = os.getcwd()
        except OSError:
            raise UserError("the current folder has been removed") from None
        output = os.fstat(1)
        return starter.Orders(
            folder=folder, name=self.name and one_line(self.name, 200), min_free=self.floor, on_event=self.on_event,
            max_log=self.max_log, viewer_output=(output.st_dev, output.st_ino),
        )  # fmt: skip


def _shows_screen(options: Options) -> bool:
    return not options.detach and not options.plain and terminal.is_interactive()


def start(orders: starter.Orders, options: Options, findings: Sequence[str] = ()) -> int:
    """Starts a recorder and follows its run. `findings` are warnings to show first. Returns the exit status."""
    piped = orders.stdin is not None
    starting = starter.start(orders)
    # Only the job may hold these open, or whatever feeds them would wait for us.
    for descriptor in orders.descriptors:
        os.close(descriptor)
    if piped:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if _shows_screen(options):
        importlib.import_module("modeltop.tui.run_page")  # while the recorder starts
    warnings = starting.wait()
    for warning in (*findings, *warnings) if options.detach or _shows_screen(options) else ():
        terminal.note(f"warning: {warning}")
    return follow(starting.folder, options, owns=bool(orders.command), piped=piped)


def follow(folder: str, options: Options, owns: bool, piped: bool = False) -> int:
    """Shows a live run in the way that was asked for. We `own` a job that we launched."""
    if options.detach:
        terminal.say(os.path.basename(folder))
        return 0
    if _shows_screen(options):
        from modeltop.cli.shared import screens

        return screens.watch(folder, owns, options.hold, piped)
    from modeltop.cli.shared import plain

    return plain.follow(folder, owns)

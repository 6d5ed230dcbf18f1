"""`modeltop` with no command."""

import os

import click

from modeltop.cli.attach import attach
from modeltop.cli.shared import recording, screens
from modeltop.core.errors import UserError
from modeltop.store import home, lookup, picker_entries
from modeltop.tui.picker import Picker


@click.command()
def command() -> int:
    """Offer the runs and the model processes, and open the one that is chosen."""
    while entry := screens.show(lambda: Picker(picker_entries.entries)):
        if entry.group == "process":
            return _attach_with_defaults(entry.key)
        leaving = screens.view(lookup.Target(os.path.join(home.runs_folder(), entry.key)), from_picker=True)
        if not (leaving and leaving.to_picker):
            break
    return 0


def _attach_with_defaults(pid: str) -> int:
    options = recording.Options(
        min_free=os.environ.get("MODELTOP_MIN_FREE"), on_event=os.environ.get("MODELTOP_ON_EVENT")
    )
    try:
        return attach(pid, None, options)
    except ValueError as error:
        raise UserError(f"MODELTOP_MIN_FREE: {error}") from None

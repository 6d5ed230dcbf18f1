"""`modeltop demo`."""

import contextlib
import os

import click

import modeltop
from modeltop.cli.shared import opening, screens
from modeltop.cli.shared.options import SPEED, ascii_option
from modeltop.store.lookup import Target

_RECORD = Target(os.path.join(os.path.dirname(modeltop.__file__), "demo", "imatrix"))
_SECONDS = 30


@click.command("demo")
@click.option("--speed", type=SPEED, metavar="X", help="Play at X times the original speed.")
@ascii_option
def command(speed: float | None) -> None:
    """Play a recording of a real run. It needs no model."""
    with contextlib.closing(opening.read(_RECORD)) as source:
        length = source.snapshot().step.seconds or 0
    screens.view(_RECORD, speed or max(round(length / _SECONDS, 1), 1))

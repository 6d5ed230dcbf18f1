"""What a run's screen closes with."""

from typing import Literal, NamedTuple


class Leaving(NamedTuple):
    """How the user left the screen, and where to."""

    interrupted: bool = False
    to: Literal["shell", "board", "next_run", "resume"] = "shell"

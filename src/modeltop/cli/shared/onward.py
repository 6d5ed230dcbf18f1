"""A screen that is left for another one. Each is shown by a command of its own, so the way leads past that command."""

from typing import Literal

Destination = Literal["board", "next_run", "resume"]


class Onward(Exception):
    """The user has left the run in this `folder`, or the `step` of it, to go there."""

    def __init__(self, to: Destination, folder: str | None = None, step: int | None = None) -> None:
        self.to, self.folder, self.step = to, folder, step

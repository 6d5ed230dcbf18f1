"""Has the job's `tee` write to our own output too, where output.log cannot carry the job's output as it is."""

import contextlib
import errno
import os

from msgspec.structs import replace

from modeltop.store import home
from modeltop.store.starter import Orders


class Echo:
    """Takes the job's output to these descriptors: one for all of it, or one each for stdout and stderr."""

    def __init__(self, *descriptors: int) -> None:
        self._descriptors = descriptors
        self._complaints, self._complaints_inlet = os.pipe()
        for end in (self._complaints, self._complaints_inlet):
            os.set_blocking(end, False)

    def add_to(self, orders: Orders) -> Orders:
        """The orders, with those that set this up."""
        return replace(orders, echo=tuple(map(os.dup, self._descriptors)), tee_errors=self._complaints_inlet)

    def new_failure(self) -> str | None:
        """Why `tee` could not write to our standard output, if it has said so since the last call."""
        with contextlib.suppress(BlockingIOError):
            for complaint in os.read(self._complaints, 4096).decode(errors="replace").splitlines():
                if home.OUTPUT not in complaint and os.strerror(errno.EPIPE) not in complaint:
                    return complaint.rpartition(": ")[2].lower()
        return None

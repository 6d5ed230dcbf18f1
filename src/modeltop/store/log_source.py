"""Reads a log that has no record around it: a file, followed as it grows, or standard input."""

import os
import select
import stat
import sys
import tempfile
import time
from collections.abc import Iterator

from modeltop.analysis.run import Analysis
from modeltop.analysis.snapshots import SnapshotBuilder
from modeltop.core.errors import UserError, reason
from modeltop.core.text import file_name
from modeltop.logs.decoding import Decoder, binary_kind
from modeltop.store.follower import BLOCK, Follower
from modeltop.store.logfile import LogFile
from modeltop.store.source import Source, deadline_for

LARGEST_COPY = 2**30
_QUIET_MEANS_OVER = 120.0


class LogSource(Source):
    """With `follow`, the log is shown as well as analysed, and may still be growing."""

    def __init__(self, path: str, follow: bool = False, step_number: int | None = None) -> None:
        self.title = "standard input" if path == "-" else file_name(path)
        self.analysis, self.step_number = Analysis(), step_number
        self._follow, self._opened_at = follow, time.monotonic()
        self._caught_up = self._checked = self._at_end = False
        self._decoder = Decoder()
        try:
            self._descriptor = os.dup(sys.stdin.fileno()) if path == "-" else os.open(path, os.O_RDONLY)
        except OSError as error:
            raise UserError(f"cannot read {path}: {reason(error)}") from None
        if os.isatty(self._descriptor):
            raise UserError(f"{self.title} is a terminal: pipe a log into it, or name a file")
        seekable = stat.S_ISREG(os.fstat(self._descriptor).st_mode) and not path.startswith("/proc/")
        self._file = Follower("" if path == "-" else path, self._descriptor) if seekable else None
        self._shows_restart = 0
        self._copy: int | None = None
        self.log = LogFile(os.open(os.devnull, os.O_RDONLY) if self._file is None else os.dup(self._descriptor))

    def close(self) -> None:
        self.log.close()
        if self._file:
            self._file.close()
        else:
            os.close(self._descriptor)

    def poll(self, budget: float | None = None) -> bool:
        deadline = deadline_for(budget)
        if self._caught_up:  # only what arrives while we watch has a time
            self.analysis.now = time.monotonic() - self._opened_at
        while True:
            blocks = 0
            for data in self._next_blocks():
                self._take(data)
                blocks += 1
            if not blocks:
                self._caught_up = True
                return True
            if time.monotonic() > deadline:
                return False

    def read_to_end(self) -> None:
        """Waits for a pipe to close."""
        while self.poll() and self._file is None and not self._at_end:
            select.select([self._descriptor], [], [])

    def _next_blocks(self) -> Iterator[bytes]:
        if self._at_end:
            return
        if self._file:
            read_any = False
            for data in self._file.read(watch_name=self._follow):
                read_any = True
                yield data
            if not read_any and (not self._follow or (not self._checked and self._file.position)):
                self._at_end = not self._follow
                yield from self._file.decoder.feed(b"", last=True)
        elif not self._follow or select.select([self._descriptor], [], [], 0)[0]:
            data = os.read(self._descriptor, BLOCK)
            self._at_end = not data
            yield from self._decoder.feed(data, last=self._at_end)

    def _take(self, data: bytes) -> None:
        decoder = self._file.decoder if self._file else self._decoder
        if decoder.damaged:
            self.analysis.note_gap("the compressed data is damaged: what follows the damage is missing")
        if data and not self._checked:
            self._checked = True
            if kind := binary_kind(data):
                raise UserError(f"{self.title} is {kind}, not a log")
        if self._follow:
            self._keep_showable(data, decoder)
        self.analysis.read(data)

    def _keep_showable(self, data: bytes, decoder: Decoder) -> None:
        """A plain file is shown as it lies. Anything else is shown from a copy."""
        position = self.analysis.position
        if self._copy is None and (self._file is None or decoder.changes_bytes):
            with tempfile.TemporaryFile() as copy:
                self._copy = os.dup(copy.fileno())
            self._show(LogFile(self._copy, LARGEST_COPY, base=position))
        if self._copy is not None:
            self._add_to_copy(self._copy, data)
        elif self._file and self._file.restarts != self._shows_restart:
            self._shows_restart = self._file.restarts
            self._show(LogFile(os.dup(self._file.descriptor), base=position))

    def _add_to_copy(self, copy: int, data: bytes) -> None:
        """The figures do not depend on the copy, so a full disk only costs the log's text."""
        try:
            os.pwrite(copy, data, os.fstat(copy).st_size)
            if (excess := self.log.excess()) is not None:
                self.log.drop_until(excess)
        except OSError as error:
            self.analysis.note_gap(f"the log cannot be kept in {tempfile.gettempdir()} to be shown: {reason(error)}")

    def _show(self, log: LogFile) -> None:
        self.log.close()
        self.log = log

    def builder(self) -> SnapshotBuilder:
        if not self._follow or self._at_end:
            growing = False
        else:
            growing = self._file is None or time.time() - os.fstat(self._file.descriptor).st_mtime < _QUIET_MEANS_OVER
        return SnapshotBuilder(self.analysis.with_last_line(), None, growing)

"""Finds events in a log as it grows. The result never depends on how the bytes were split.

The log is cut into pieces: at line ends, after tokens that engines print without a newline, and at a limit of length.
Each cut depends only on the bytes before it, and a piece is read once it is complete.
"""

import json
import re
from dataclasses import dataclass
from itertools import accumulate, compress, count

from modeltop.core.events import Dots, Found
from modeltop.logs import matching
from modeltop.logs.index import candidates_by_shape, shape_of
from modeltop.logs.matching import LONGEST_PIECE
from modeltop.logs.plans import SEARCH, Plan, outline_of, plans_by_outline

# llama.cpp's --log-jsonl, and Docker's log files. Each record holds a fragment of the plain log.
_JSON_RECORD = re.compile(rb'\{ ?"(?:type": ?"log"|log": ?"|level": ?"[a-z]+", ?"msg")')


@dataclass
class Scanner:
    """`offset` is where `pending`, the piece that is not complete yet, starts in the log."""

    offset: int = 0
    pending: bytes = b""
    unwrapped: bytes = b""  # the same, for text inside JSON records

    @property
    def position(self) -> int:
        return self.offset + len(self.pending)

    def feed(self, data: bytes) -> list[Found]:
        found: list[Found] = []
        lines, newline, self.pending = (self.pending + data.replace(b"\r", b"\n")).rpartition(b"\n")
        if newline:
            self._scan_lines(lines, found)
            self.offset += len(lines) + 1
        used = self._scan_pieces(self.pending, self.offset, found, complete=False)
        self.offset, self.pending = self.offset + used, self.pending[used:]
        if self.pending and not self.pending.strip(b"."):
            found.append(Found(Dots(len(self.pending)), self.offset, ""))
        return found

    def peek(self) -> list[Found]:
        """What the unfinished piece says, if the log ends here."""
        found: list[Found] = []
        copy = Scanner(self.offset, b"", self.unwrapped)
        copy._scan_pieces(self.pending, self.offset, found, complete=True)
        if copy.unwrapped:
            copy._unwrap(b"\n", self.offset, found)
        return found

    def skip_to(self, position: int) -> None:
        self.offset, self.pending, self.unwrapped = position, b"", b""

    def _scan_lines(self, block: bytes, found: list[Found]) -> None:
        outlines = outline_of(block).split(b"\n")
        plans = list(map(plans_by_outline().__getitem__, outlines))
        if not any(plans):
            return
        lengths_before = list(accumulate(map(len, outlines), initial=0))
        for number in compress(count(), plans):
            plan, at = plans[number], lengths_before[number] + number
            line = block[at : at + len(outlines[number])]
            if plan is SEARCH:
                self._scan_pieces(line, self.offset + at, found, complete=True)
            else:
                _follow(plan, line, self.offset + at, found)

    def _scan_pieces(self, line: bytes, offset: int, found: list[Found], complete: bool) -> int:
        """Reads the pieces of one line, and returns how much of it they took."""
        if len(line) <= LONGEST_PIECE and _JSON_RECORD.match(line):
            if not complete:
                return 0
            if (message := _message_in(line)) is not None:
                self._unwrap(message, offset, found)
                return len(line)
        start = 0
        for end in matching.cuts(line, complete):
            _read_piece(line[start:end], offset + start, found)
            start = end
        return start

    def _unwrap(self, message: bytes, offset: int, found: list[Found]) -> None:
        inner = Scanner(pending=self.unwrapped)
        found.extend(one._replace(offset=offset) for one in inner.feed(message))
        self.unwrapped = inner.pending


def _follow(plan: Plan, line: bytes, offset: int, found: list[Found]) -> None:
    for start, end, hits, is_plain in plan:
        piece = line[start:end]
        matching.read(piece.decode() if is_plain else matching.decoded(piece), hits, offset + start, found)


def _read_piece(piece: bytes, offset: int, found: list[Found]) -> None:
    if (plan := plans_by_outline()[outline_of(piece)]) is not SEARCH:
        _follow(plan, piece, offset, found)
    elif candidates := candidates_by_shape()[shape_of(piece)]:
        text = matching.decoded(piece)
        matching.read(text, matching.locate(text, candidates), offset, found)


def _message_in(record: bytes) -> bytes | None:
    try:
        fields = json.loads(record.decode(errors="replace"))
        message: str = fields["msg" if "msg" in fields else "log"]
        return message.encode(errors="replace")
    except (ValueError, KeyError, AttributeError, RecursionError):
        return None

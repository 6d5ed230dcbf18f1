"""Remembers where the messages stand in lines that differ only in their digits, as most of a long log's do.

A line's outline is the line with each digit made a zero. A regex that names no digit matches both at the same places.
"""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

from modeltop.logs import matching
from modeltop.logs.index import Memo, candidates_by_shape, shape_of

_ZEROS = bytes.maketrans(b"123456789", b"000000000")


class Piece(NamedTuple):
    """It `is_plain` where decoding has nothing to undo."""

    start: int
    end: int
    hits: list[matching.Hit]
    is_plain: bool


Plan = tuple[Piece, ...]
# For a line whose outline does not tell enough. An empty plan is for a line that says nothing.
SEARCH: Plan = (Piece(0, 0, [], False),)


def outline_of(data: bytes) -> bytes:
    return data.translate(_ZEROS)


class _Plans(Memo[Plan]):
    def work_out(self, outline: bytes) -> Plan:
        if not candidates_by_shape()[shape_of(outline)]:
            return ()
        if len(outline) > matching.LONGEST_MESSAGE or outline[:1] == b"{" or b"\\u" in outline:  # JSON
            return SEARCH
        plan = []
        for start, end in pairwise((0, *matching.cuts(outline, complete=True))):
            piece = outline[start:end]
            candidates, text = candidates_by_shape()[shape_of(piece)], matching.decoded(piece)
            if any(pattern.names_digits for pattern, _ in candidates):
                return SEARCH
            if hits := matching.locate(text, candidates):
                plan.append(Piece(start, end, hits, text.encode() == piece))
        return tuple(plan)


@cache
def plans_by_outline() -> dict[bytes, Plan]:
    return _Plans()

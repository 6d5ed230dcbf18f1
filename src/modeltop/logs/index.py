"""Picks the few patterns that a line could match, without running a regex.

A line's shape is the line less its digits, spaces and table rules. Long logs have few, so each one's answer is kept.
"""

import re
import unicodedata
from functools import cache, lru_cache
from typing import TypeVar

from modeltop.engines import ENGINES
from modeltop.logs.pattern import Pattern

Answer = TypeVar("Answer")
Candidates = tuple[tuple[Pattern, str | None], ...]

_NOT_SHAPE = b"0123456789| \t\xc2\xa0\0"
_ESCAPES = re.compile(r"\x1b\[[;?]*[A-Za-z]")
_MOST_KEPT = 2**21  # bytes, counting 100 for each entry's own
# A line this long may be many lines that lost their newlines, so its ends mean nothing.
_LONGEST_ANCHORED = 160


def shape_of(data: bytes) -> bytes:
    return data.translate(None, _NOT_SHAPE)


class Memo(dict[bytes, Answer]):
    """Answers by line, at a dictionary's speed. When it has grown too large, it starts again."""

    _kept = 0

    def work_out(self, line: bytes) -> Answer:
        raise NotImplementedError

    def __missing__(self, line: bytes) -> Answer:
        self._kept += len(line) + 100
        if self._kept > _MOST_KEPT:
            self.clear()
            self._kept = 0
        answer = self[line] = self.work_out(line)
        return answer


class _Index(Memo[Candidates]):
    def __init__(self) -> None:
        self._patterns = [
            (one, engine.name if one.shows_engine else None) for engine in ENGINES for one in engine.patterns
        ]
        self._numbers_in_field = lru_cache(maxsize=2048)(self._numbers_in)
        self._by_key: dict[str, list[int]] = {}
        self._by_loose_key: dict[str, list[int]] = {}
        for number, (pattern, _) in enumerate(self._patterns):
            for key in {*pattern.key.split("|"), *unicodedata.normalize("NFD", pattern.key).split("|")}:
                key = re.sub(r"^\^(?=.)(?!C$)|\$$", "\n", shape_of(key.encode()).decode("latin-1"))
                self._by_key.setdefault(key, []).append(number)
                self._by_loose_key.setdefault(key.strip("\n"), []).append(number)

    def work_out(self, shape: bytes) -> Candidates:
        text = shape.decode("latin-1")
        if "\x1b" in text:
            text = _ESCAPES.sub("", text)
        one_message = len(text) <= _LONGEST_ANCHORED or text.count('":') * 2 > text.count(":")  # or one JSON value
        anchored = one_message and len(text) <= 20 * _LONGEST_ANCHORED
        text = f"\n{text.strip('>')}\n"
        # A server's JSON lines are each new, but their fields are not. No key spans two fields.
        fields = text.replace(',"', ',\0"').split("\0") if anchored else [text]
        look_up = self._numbers_in if len(fields) == 1 else self._numbers_in_field
        numbers = {number for field in fields for number in look_up(field, anchored)}
        return tuple(self._patterns[number] for number in sorted(numbers))

    def _numbers_in(self, text: str, anchored: bool) -> list[int]:
        by_key = self._by_key if anchored else self._by_loose_key
        return [number for key in filter(text.__contains__, by_key) for number in by_key[key]]


@cache
def candidates_by_shape() -> dict[bytes, Candidates]:
    return _Index()

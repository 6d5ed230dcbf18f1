"""Cuts a line into pieces, and reads the events in one."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from modeltop.core.events import Complaint, Death, Failure, Found
from modeltop.core.text import without_escapes
from modeltop.logs.index import Candidates
from modeltop.logs.pattern import Pattern

LONGEST_PIECE = 2**16
LONGEST_MESSAGE = 400  # a longer piece is taken for many messages that lost their newlines
_GRAVE = (Failure, Death, Complaint)

_TOKEN_END = re.compile(
    rb"\[\d{1,9}(?:/\d{1,9})?\][-\w.()]{3,320},"  # [12]5.1234,
    rb"|ing model tensor(?:s into device cache| mappings): \d{1,6}\.\d\d GiB"  # ds4's counters on a terminal
    rb"|it/s\]|s/it\]"  # tqdm
    rb"|converting to \w{1,16} \.\. "
)
_MESSAGE_START = re.compile(rb" (?=[A-Za-z]\w{1,40}: )")
_LEAD = re.compile(r"(?<!\S)(?:(?:ds4|main|[a-z]+_\w{1,36}|\S{1,38}sh): |\[\d\d:\d\d:\d\d\])")
_UPTIME = re.compile(r"(\d{1,6})\.(\d\d\.\d{3})\.\d{3}\s+([IWED])\s")
# Text that a program only repeats: metadata, templates and requests.
_QUOTED = re.compile(r"""- kv\s+\d+:.{0,120}|\{[%{].{0,2000}|"(?:content|prompt|text)":.{0,2000}|\bprompt=".{0,2000}""")
# A line as notebooks keep it: a JSON string in a list.
_JSON_STRING = re.compile(r'^\s*"|(?:\\[nr])+",?\s*$|\\(["\\])|\\u([0-9a-c][0-9a-f]{3})')
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


class Stamp(NamedTuple):
    """Where llama.cpp's time since its start stands before a message."""

    minutes: slice
    seconds: slice
    is_debug: bool


class Hit(NamedTuple):
    pattern: Pattern
    engine: str | None
    start: int
    stamp: Stamp | None


def cuts(line: bytes, complete: bool) -> Iterator[int]:
    start = 0
    while True:
        limit = start + LONGEST_PIECE
        if token := _TOKEN_END.search(line, start, limit):
            start = token.end()
        elif len(line) > limit:
            starts = [found.end() for found in _MESSAGE_START.finditer(line, limit - 4096, limit)]
            start = starts[-1] if starts else max(line.rfind(b" ", limit - 4096, limit) + 1, 0) or limit
        else:
            break
        yield start
    if complete and start < len(line):
        yield len(line)


def decoded(piece: bytes) -> str:
    try:
        text = piece.decode()
    except UnicodeDecodeError:  # most often a Western code page
        text = piece.decode(errors="surrogateescape").translate(_AS_LATIN_1)
    if '"' in text and (text.lstrip()[0] == '"' or text.rstrip(", ").endswith('\\n"')):
        text = _JSON_STRING.sub(lambda part: part[1] or (chr(int(part[2], 16)) if part[2] else ""), text)
    return without_escapes(text if text.isascii() else unicodedata.normalize("NFC", text))


def locate(text: str, candidates: Candidates) -> list[Hit]:
    hits = [
        Hit(pattern, engine, match.start(), _stamp_before(text, match.start()))
        for pattern, engine in candidates
        for match in pattern.compiled.finditer(text)
    ]
    return sorted(hits, key=lambda hit: hit.start)


def _stamp_before(text: str, start: int) -> Stamp | None:
    if len(text) <= LONGEST_MESSAGE:
        found = _UPTIME.search(text, 0, start + 1)
    else:
        found = next(reversed(list(_UPTIME.finditer(text, max(start - 100, 0), start + 1))), None)
    return found and Stamp(slice(*found.span(1)), slice(*found.span(2)), found[3] == "D")


def read(text: str, hits: list[Hit], offset: int, found: list[Found]) -> None:
    for pattern, engine, start, stamp in hits:
        if not (events := pattern.events_at(text, start)):
            continue
        if type(events[0]) in _GRAVE and ((stamp and stamp.is_debug) or _is_quoted(text, start)):
            continue
        shown, at = text, offset
        if len(text) > LONGEST_MESSAGE:
            shown, at = _message_around(text, pattern, start), offset + len(text[:start].encode())
        uptime = int(text[stamp.minutes]) * 60 + float(text[stamp.seconds]) if stamp else None
        for event in events:
            found.append(Found(event, at, shown, engine, pattern.task, uptime))


def _message_around(text: str, pattern: Pattern, at: int) -> str:
    """Where many messages share a line, the one that holds this match."""
    match = pattern.compiled.match(text, at)
    assert match
    earliest = max(match.start() - 80, 0)
    starts = [lead.start() for lead in _LEAD.finditer(text, earliest, match.start() + 42)]
    start = max((lead for lead in starts if lead <= match.start()), default=match.start())
    following = _LEAD.search(text, match.end(), match.end() + 240)
    return text[start : following.start() if following else match.end() + 240]


def _is_quoted(text: str, position: int) -> bool:
    quotes = _QUOTED.finditer(text, max(position - 2000, 0), position + 1)
    return any(quote.start() <= position < quote.end() for quote in quotes)

"""Finds events in a log as it grows. The result never depends on how the bytes were split.

The log is cut into pieces: at line ends, after tokens that engines print without a newline, and at a limit of length.
Each cut depends only on the bytes before it, and a piece is read once it is complete.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, compress, count

from modeltop.events import Complaint, Death, Dots, Failure, Found
from modeltop.logs.index import Candidates, candidates_by_shape, shape_of
from modeltop.text import without_escapes

LONGEST_PIECE = 2**16
_LONGEST_MESSAGE = 400  # a longer piece is taken for many messages that lost their newlines
_GRAVE = (Failure, Death, Complaint)

_TOKEN_END = re.compile(
    rb"\[\d{1,9}(?:/\d{1,9})?\][-\w.()]{3,320},"  # [12]5.1234,
    rb"|ing model tensor(?:s into device cache| mappings): \d{1,6}\.\d\d GiB"  # ds4's counters on a terminal
    rb"|it/s\]|s/it\]"  # tqdm
    rb"|converting to \w{1,16} \.\. "
)
# llama.cpp's --log-jsonl, and Docker's log files. Each record holds a fragment of the plain log.
_JSON_RECORD = re.compile(rb'\{ ?"(?:type": ?"log"|log": ?"|level": ?"[a-z]+", ?"msg")')
_MESSAGE_START = re.compile(rb" (?=[A-Za-z]\w{1,40}: )")
_LEAD = re.compile(r"(?<!\S)(?:(?:ds4|main|[a-z]+_\w{1,36}|\S{1,38}sh): |\[\d\d:\d\d:\d\d\])")
_UPTIME = re.compile(r"(\d{1,6})\.(\d\d\.\d{3})\.\d{3}\s+([IWED])\s")
# Text that a program only repeats: metadata, templates and requests.
_QUOTED = re.compile(r"""- kv\s+\d+:.{0,120}|\{[%{].{0,2000}|"(?:content|prompt|text)":.{0,2000}|\bprompt=".{0,2000}""")
# A line as notebooks keep it: a JSON string in a list.
_JSON_STRING = re.compile(r'^\s*"|(?:\\[nr])+",?\s*$|\\(["\\])|\\u([0-9a-c][0-9a-f]{3})')
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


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
        candidates = list(map(candidates_by_shape().__getitem__, shape_of(block).split(b"\n")))
        if not any(candidates):
            return
        lines = block.split(b"\n")
        lengths_before = list(accumulate(map(len, lines), initial=self.offset))
        for number in compress(count(), candidates):
            line, offset = lines[number], lengths_before[number] + number
            if (
                len(line) > LONGEST_PIECE
                or line[:1] == b"{"
                or ((b"]" in line or b"ing " in line) and _TOKEN_END.search(line))
            ):
                self._scan_pieces(line, offset, found, complete=True)
            else:
                _read_piece(line, offset, candidates[number], found)

    def _scan_pieces(self, line: bytes, offset: int, found: list[Found], complete: bool) -> int:
        """Reads the pieces of one line, and returns how much of it they took."""
        if len(line) <= LONGEST_PIECE and _JSON_RECORD.match(line):
            if not complete:
                return 0
            if (message := _message_in(line)) is not None:
                self._unwrap(message, offset, found)
                return len(line)
        start = 0
        for end in _cuts(line, complete):
            piece = line[start:end]
            _read_piece(piece, offset + start, candidates_by_shape()[shape_of(piece)], found)
            start = end
        return start

    def _unwrap(self, message: bytes, offset: int, found: list[Found]) -> None:
        inner = Scanner(pending=self.unwrapped)
        found.extend(one._replace(offset=offset) for one in inner.feed(message))
        self.unwrapped = inner.pending


def _message_in(record: bytes) -> bytes | None:
    try:
        fields = json.loads(record.decode(errors="replace"))
        message: str = fields["msg" if "msg" in fields else "log"]
        return message.encode(errors="replace")
    except (ValueError, KeyError, AttributeError, RecursionError):
        return None


def _cuts(line: bytes, complete: bool) -> Iterator[int]:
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


def _decoded(piece: bytes) -> str:
    try:
        text = piece.decode()
    except UnicodeDecodeError:  # most often a Western code page
        text = piece.decode(errors="surrogateescape").translate(_AS_LATIN_1)
    if '"' in text and (text.lstrip()[0] == '"' or text.rstrip(", ").endswith('\\n"')):
        text = _JSON_STRING.sub(lambda part: part[1] or (chr(int(part[2], 16)) if part[2] else ""), text)
    return without_escapes(text if text.isascii() else unicodedata.normalize("NFC", text))


def _read_piece(piece: bytes, offset: int, candidates: Candidates, found: list[Found]) -> None:
    if not candidates:
        return
    text = _decoded(piece)
    matches = []
    for pattern, engine in candidates:
        match = pattern.compiled.search(text)
        while match:
            matches.append((match, pattern, engine))
            match = pattern.compiled.search(text, match.end())
    if len(matches) > 1:
        matches.sort(key=lambda entry: entry[0].start())
    for match, pattern, engine in matches:
        if not (events := pattern.events(match)):
            continue
        start, shown, at = match.start(), text, offset
        if len(text) <= _LONGEST_MESSAGE:
            stamp = _UPTIME.search(text, 0, start + 1) if start > 12 else None
        else:
            stamp = next(reversed(list(_UPTIME.finditer(text, max(start - 100, 0), start + 1))), None)
            shown, at = _message_around(text, match), offset + len(text[:start].encode())
        if type(events[0]) in _GRAVE and ((stamp and stamp[3] == "D") or _is_quoted(text, start)):
            continue
        uptime = int(stamp[1]) * 60 + float(stamp[2]) if stamp else None
        for event in events:
            found.append(Found(event, at, shown, engine, pattern.task, uptime))


def _message_around(text: str, match: re.Match[str]) -> str:
    """Where many messages share a line, the one that holds this match."""
    earliest = max(match.start() - 80, 0)
    starts = [lead.start() for lead in _LEAD.finditer(text, earliest, match.start() + 42)]
    start = max((at for at in starts if at <= match.start()), default=match.start())
    following = _LEAD.search(text, match.end(), match.end() + 240)
    return text[start : following.start() if following else match.end() + 240]


def _is_quoted(text: str, position: int) -> bool:
    quotes = _QUOTED.finditer(text, max(position - 2000, 0), position + 1)
    return any(quote.start() <= position < quote.end() for quote in quotes)

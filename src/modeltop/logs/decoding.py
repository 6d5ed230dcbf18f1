"""Undoes what happened to a log's bytes on the way: gzip, UTF-16 and UTF-32."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Callable

BLOCK = 2**16
_ENOUGH_TO_TELL = 6
_WIDE_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
_OUR_BINARY_FILES = {b"GGUF": "a GGUF file", b"_logits_": "a KLD base file"}
_TEXT_BYTES = bytes([7, 8, 9, 10, 12, 13, 27, *range(32, 256)])

# Gives at most that many bytes, and none where there are no more for now.
Read = Callable[[int], bytes]


class Decoder:
    """Gives UTF-8 for a stream in any of those forms, as far as it has been written. Plain bytes pass untouched."""

    def __init__(self, read: Read) -> None:
        self._raw = _Lookahead(read)
        self._unpacked: _Lookahead | None = None
        self._wide: codecs.IncrementalDecoder | None = None
        self._knows_encoding = False
        self.damaged = False

    @property
    def changes_bytes(self) -> bool:
        """Whether what it gives differs from what the stream holds."""
        return self._unpacked is not self._raw or self._wide is not None

    def read(self, is_complete: bool = False) -> bytes | None:
        """The next block, or None where there is no more for now. The first few bytes wait, unless it `is_complete`."""
        if self._unpacked is None:
            if (start := self._raw.start(is_complete)) is None:
                return None
            self._unpacked = _Lookahead(self._gunzipped()) if _is_gzip(start) else self._raw
        if not self._knows_encoding:
            if (start := self._unpacked.start(is_complete)) is None:
                return None
            self._wide, self._knows_encoding = _wide_decoder(start), True
        if not (data := self._unpacked.read(BLOCK)):
            return None
        return self._wide.decode(data).encode() if self._wide else data

    def _gunzipped(self) -> Read:
        # Not xopen, which loses up to 128 KiB before the cut in a file that is cut short, and cannot go on after it.
        archive = gzip.GzipFile(fileobj=self._raw)

        def read(most: int) -> bytes:
            try:
                return b"" if self.damaged else archive.read1(most)
            except EOFError:
                return b""
            except (gzip.BadGzipFile, zlib.error):
                self.damaged = True
                return b""

        return read


class _Lookahead(io.RawIOBase):
    """A stream whose first bytes can be looked at before they are read."""

    def __init__(self, read: Read) -> None:
        self._read, self._held = read, b""

    def start(self, is_complete: bool) -> bytes | None:
        """Its first bytes, once there are enough to tell its form by."""
        while len(self._held) < _ENOUGH_TO_TELL and (more := self._read(BLOCK - len(self._held))):
            self._held += more
        is_a_short_line = len(self._held) >= 4 and self._held.endswith(b"\n")
        if len(self._held) >= _ENOUGH_TO_TELL or is_a_short_line or is_complete:
            return self._held[:_ENOUGH_TO_TELL]
        return None

    def read(self, size: int = BLOCK) -> bytes:
        """At most that many bytes."""
        if not self._held:
            return self._read(size)
        data, self._held = self._held[:size], self._held[size:]
        return data


def _is_gzip(start: bytes) -> bool:
    try:
        return gzip.decompress(start) != b""
    except gzip.BadGzipFile:
        return False
    except EOFError:  # it began as gzip does, and ended where our few bytes do
        return True


def _wide_decoder(start: bytes) -> codecs.IncrementalDecoder | None:
    # With no mark it goes by the zeros of an ASCII character, which may be the second: prompts begin with symbols.
    # charset-normalizer would cost the recorder 3 MiB for the same answer.
    for encoding in map(json.detect_encoding, (start, start[2:])):
        if encoding in _WIDE_ENCODINGS:
            return codecs.getincrementaldecoder(encoding)("replace")
    return None


def binary_kind(start: bytes) -> str | None:
    """What this is, where it is no text. Zeros alone are allowed: a truncated or crashed log has runs of them."""
    for magic, kind in _OUR_BINARY_FILES.items():
        if start.startswith(magic):
            return kind
    rest = start[:8192].strip(b"\0")
    controls = len(rest.replace(b"\0" * 16, b"").translate(None, _TEXT_BYTES))
    is_binary = controls > max(len(rest) / 16, 8) or (len(start) > 8 and not rest)
    return "a binary file, or one compressed with something other than gzip" if is_binary else None

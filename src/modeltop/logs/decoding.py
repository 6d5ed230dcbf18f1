"""Undoes what happened to a log's bytes on the way: gzip, UTF-16 and byte order marks."""

import codecs
import zlib
from collections.abc import Iterator

_SNIFFED = 64
_BLOCK = 2**18
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY_FORMATS = {
    b"GGUF": "a GGUF file",
    b"_logits_": "a KLD base file",
    b"\x7fELF": "a program",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF": "a PDF",
    b"PK\x03\x04": "a zip archive",
    b"\xfd7zXZ": "xz-compressed (pipe it through xzcat)",
    b"\x28\xb5\x2f\xfd": "zstd-compressed (pipe it through zstdcat)",
    b"BZh9": "bzip2-compressed (pipe it through bzcat)",
}
_TEXT_BYTES = bytes([7, 8, 9, 10, 12, 13, 27, *range(32, 256)])


def wide_encoding(start: bytes) -> str | None:
    """The name of the encoding, where it is UTF-16 or UTF-32, with a mark or without."""
    for mark, name in _MARKS:
        if start.startswith(mark):
            return name
    even, odd = start[0:_SNIFFED:2], start[1:_SNIFFED:2]
    for zeros, letters, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 and 0 not in letters:
            return name
    return None


def binary_kind(start: bytes) -> str | None:
    """What this is, where it is no text. Zeros alone are allowed: a truncated or crashed log has runs of them."""
    for magic, kind in _BINARY_FORMATS.items():
        if start.startswith(magic):
            return kind
    rest = start[:8192].strip(b"\0")
    controls = len(rest.replace(b"\0" * 16, b"").translate(None, _TEXT_BYTES))
    return "a binary file" if controls > max(len(rest) / 16, 8) or (len(start) > 8 and not rest) else None


class Decoder:
    """Gives UTF-8 for a stream in any of those forms, however it is split. Plain bytes pass untouched."""

    def __init__(self) -> None:
        self._gzipped: bool | None = None
        self._inflater = zlib.decompressobj(wbits=31)
        self._held_raw = b""
        self._held: bytes | None = b""
        self._wide: codecs.IncrementalDecoder | None = None
        self.damaged = False

    @property
    def changes_bytes(self) -> bool:
        return bool(self._gzipped or self._wide)

    def feed(self, data: bytes, last: bool = False) -> Iterator[bytes]:
        if self._gzipped is None:
            data, self._held_raw = self._held_raw + data, b""
            if data in (b"", b"\x1f") and not last:
                self._held_raw = data
                return
            self._gzipped = data.startswith(b"\x1f\x8b")
        for block in self._inflate(data) if self._gzipped else (data,):
            yield self._narrow(block, last=False)
        if last:
            yield self._narrow(b"", last=True)

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while not self.damaged:
            try:
                block = self._inflater.decompress(data, _BLOCK)
            except zlib.error:
                self.damaged = True
                return
            yield block
            data = self._inflater.unconsumed_tail
            if self._inflater.eof:
                data, self._inflater = self._inflater.unused_data, zlib.decompressobj(wbits=31)
            if not data and len(block) < _BLOCK:
                return

    def _narrow(self, data: bytes, last: bool) -> bytes:
        if self._held is not None:
            data = self._held + data
            plainly_narrow = len(data) >= 4 and 0 not in data[:4] and data[0] < 0xFE
            if len(data) < _SNIFFED and not last and not plainly_narrow:
                self._held = data
                return b""
            self._held = None
            if (not plainly_narrow) and (encoding := wide_encoding(data)):
                self._wide = codecs.getincrementaldecoder(encoding)("replace")
        return self._wide.decode(data, last).encode() if self._wide else data

"""Reads a file as it grows, through rotation and truncation, as UTF-8."""

import os
from collections.abc import Iterator

from modeltop.logs.decoding import Decoder

BLOCK = 2**16
_REMEMBERED = 64


class Follower:
    """`restarts` counts the times that the file began anew. `position` is in the present file."""

    def __init__(self, path: str, descriptor: int, position: int = 0) -> None:
        self.path, self.descriptor, self.position = path, descriptor, position
        self.restarts = 0
        self.decoder = Decoder()
        self._recent = os.pread(descriptor, min(position, _REMEMBERED), max(position - _REMEMBERED, 0))
        self._rotated: Follower | None = None

    def close(self) -> None:
        os.close(self.descriptor)
        if self._rotated:
            self._rotated.close()

    @property
    def unread(self) -> int:
        return max(os.fstat(self.descriptor).st_size - self.position, 0)

    def read(self, watch_name: bool = True) -> Iterator[bytes]:
        """At most one block of the file. Nothing at all means that it has been read to its end."""
        if self._rotated:  # its writer may not have moved on yet
            yield from self._rotated.read(watch_name=False)
        data = os.pread(self.descriptor, len(self._recent) + BLOCK, self.position - len(self._recent))
        if not data.startswith(self._recent):
            self._restart()
            data = os.pread(self.descriptor, BLOCK, 0)
        if data := data[len(self._recent) :]:
            self.position += len(data)
            self._recent = (self._recent + data[-_REMEMBERED:])[-_REMEMBERED:]
            # A writer that does not append leaves a hole of zeros where its file was truncated.
            yield from self.decoder.feed(data.lstrip(b"\0") if self.restarts and data[:4] == bytes(4) else data)
        elif watch_name and self._open_successor():
            yield b""

    def _restart(self) -> None:
        self.position, self._recent, self.decoder = 0, b"", Decoder()
        self.restarts += 1

    def _open_successor(self) -> bool:
        try:
            if os.path.samestat(os.stat(self.path), os.fstat(self.descriptor)) or not os.path.isfile(self.path):
                return False
            successor = os.open(self.path, os.O_RDONLY)
        except OSError:
            return False
        if self._rotated:
            self._rotated.close()
        self._rotated = Follower(self.path, self.descriptor, self.position)
        self._rotated.decoder, self.descriptor = self.decoder, successor
        self._restart()
        return True

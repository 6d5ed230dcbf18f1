"""How much of its model a process has taken in: mapped pages where it maps the file, else bytes read."""

import re
from typing import NamedTuple

from modeltop.core.invocation import MODEL_SUFFIXES
from modeltop.core.names import LoadSource
from modeltop.core.units import GIB, KIB, MIB
from modeltop.probes import process
from modeltop.probes.system import LINUX, number_after, read_text

_SMAPS_LIMIT = 2 * GIB  # above this, one read of smaps takes too long
_MOST_READ_BEFORE = 256 * MIB
_MOST_HEADERS = 64 * MIB


class Sighting(NamedTuple):
    """The model files that a process holds."""

    opened: set[str]
    mapped: set[str]

    @property
    def paths(self) -> set[str]:
        """Those that it has open or mapped."""
        return self.opened | self.mapped


class Intake(NamedTuple):
    """The bytes taken in, how they were measured, and whether the model is still open."""

    done: int
    source: LoadSource
    holds_open: bool


def is_model_file(path: str) -> bool:
    """Whether the path is a model's, by its suffix or by lying among a cache's blobs."""
    return path.endswith(MODEL_SUFFIXES) or bool(re.search(r"/blobs/(sha256-)?[0-9a-f]{64}$", path))


def sight(pid: int, also: frozenset[str] = frozenset()) -> Sighting:
    """The model files that a process has open or mapped. `also` are model files by any other name."""
    opened = {path for path in process.open_files(pid).values() if path in also or is_model_file(path)}
    maps = read_text(f"/proc/{pid}/maps")
    listed = {line[line.find(" /") + 1 :] for line in maps.splitlines() if " /" in line and ".so" not in line[-12:]}
    return Sighting(opened, {path for path in listed if path in also or is_model_file(path)})


class LoadProbe:
    """Follows one process's load. Its figure never goes down."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._resident_before: int | None = None
        self._read_before = 0
        self._seen_open = False
        self._most_mapped = 0
        self._most_read = 0

    def measure(self, files: frozenset[str]) -> Intake | None:
        """How much of these files it has taken in, or None while that cannot be told."""
        if not LINUX or not process.is_readable(self.pid):
            return self._by_resident_size()
        resident, read = self._resident(), self._read()
        seen = sight(self.pid, files)
        holds_open, mapped = bool(seen.opened & files), bool(seen.mapped & files)
        if holds_open and not self._seen_open and len(files) == 1 and (position := self._position(files)):
            self._read_before = min(max((read or 0) - position, 0), _MOST_READ_BEFORE)  # an interpreter's imports
        self._seen_open |= holds_open or mapped
        if mapped:
            if self._resident_before is None:
                self._resident_before = self._other_resident(files, resident)
            self._most_mapped = max(self._most_mapped, self._resident() - self._resident_before)
        elif not self._most_mapped:
            self._resident_before = resident
        self._most_read = max(self._most_read, (read or 0) - self._read_before)
        if self._most_mapped >= self._most_read or (mapped and self._most_read < _MOST_HEADERS):
            return Intake(max(self._most_mapped, 0), "mapped pages", holds_open) if self._seen_open else None
        return Intake(self._most_read, "bytes read", holds_open)

    def _by_resident_size(self) -> Intake | None:
        known = process.stat(self.pid)
        usage = known and process.usage(self.pid, known)
        if not usage:
            return None
        self._most_read = max(self._most_read, usage.mapped, usage.own)
        return Intake(self._most_read, "mapped pages" if usage.mapped > usage.own else "resident size", True)

    def _resident(self) -> int:
        status = read_text(f"/proc/{self.pid}/status")
        return sum(number_after(status, name) or 0 for name in ("RssFile:", "RssShmem:")) * KIB

    def _read(self) -> int | None:
        return number_after(read_text(f"/proc/{self.pid}/io"), "rchar:")

    def _position(self, files: frozenset[str]) -> int:
        numbers = [number for number, path in process.open_files(self.pid).items() if path in files]
        return max((number_after(read_text(f"/proc/{self.pid}/fdinfo/{n}"), "pos:") or 0 for n in numbers), default=0)

    def _other_resident(self, files: frozenset[str], resident: int) -> int:
        """The resident bytes of its other mapped files, for a process first seen with its model mapped already."""
        if resident > _SMAPS_LIMIT:
            return 0
        mappings = re.findall(
            r"(?m)^[0-9a-f]+-.* (/.*)\n(?:.*\n){1,4}?Rss: +(\d+)", read_text(f"/proc/{self.pid}/smaps")
        )
        return sum(int(size) for path, size in mappings if path not in files) * KIB

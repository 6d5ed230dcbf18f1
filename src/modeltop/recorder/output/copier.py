"""Copies into destinations.log what a job writes to files of its own."""

import contextlib
import json
import os
import time
import zlib
from typing import NamedTuple

from modeltop.analysis.run import Analysis
from modeltop.core.errors import reason
from modeltop.core.units import MIB
from modeltop.logs.decoding import BLOCK
from modeltop.probes import destinations, process
from modeltop.recorder.journal import Journal
from modeltop.store import home
from modeltop.store.follower import Follower

_POSITIONS = "following.json"
_LONGEST_SEARCH = 64 * MIB
_MOST_BLOCKS = 256
_MOST_FILES = 32


class _Place(NamedTuple):
    """How far a file has been copied. While a block is under way, the rest says how to tell whether it arrived."""

    path: str
    inode: int
    position: int
    handle: str = ""
    next_position: int = 0
    log_size: int = 0
    length: int = 0
    checksum: int = 0


class Copier:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._followers: list[Follower] = []
        self._places: dict[Follower, _Place] = {}
        self.never_follow: tuple[int, ...] = ()

    def resume(self) -> list[str]:
        """Goes on from where the recorder before this one had got to. Returns the files that cannot be had."""
        lost = [place.path for place in _saved_places(self._journal.folder) if not self._reopen(place)]
        self._save_places()
        return lost

    def _reopen(self, place: _Place) -> bool:
        name = next((name for name in (place.path, place.handle) if _inode_of(name) == place.inode), None)
        try:
            descriptor = os.open(name or place.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return False
        position, landed = place.position, self._journal.log.read(place.log_size, place.length)[1]
        if landed and zlib.crc32(landed) == place.checksum:
            position = place.next_position
        elif landed == os.pread(descriptor, len(landed), position):  # the write was cut short
            position += len(landed)
        self._follow(Follower(place.path, descriptor, position if name else 0), place.handle)
        return True

    def _follow(self, follower: Follower, handle: str) -> None:
        self._followers.append(follower)
        self._places[follower] = _Place(follower.path, os.fstat(follower.descriptor).st_ino, follower.position, handle)

    def _path(self, name: str) -> str:
        return os.path.join(self._journal.folder, name)

    def follow_process(self, pid: int, birth: float) -> str | None:
        """Returns why its output cannot be had, if so."""
        found = destinations.find_output(pid, self._journal.run.log_source)
        problems = [self.follow_file(place, birth) for place in found.files]
        return found.why or (problems[0] if problems and all(problems) else None)

    def follow_file(self, place: destinations.Destination, birth: float) -> str | None:
        try:
            descriptor = os.open(place.handle, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            return f"its log {place.path} cannot be read: {reason(error)}"
        file = os.fstat(descriptor)
        known = [self._journal.log.descriptor, *(follower.descriptor for follower in self._followers)]
        if (file.st_dev, file.st_ino) == self.never_follow or any(os.path.samestat(file, os.fstat(d)) for d in known):
            os.close(descriptor)
            return None
        if len(self._followers) >= _MOST_FILES:
            oldest = self._followers.pop(0)
            del self._places[oldest]
            oldest.close()
        self._follow(Follower(place.path, descriptor, _start_of_job(descriptor, birth, place.appends)), place.handle)
        self._save_places()
        return None

    def follow_removed_log(self, descriptor: int, position: int) -> None:
        """It has no name, and only tee's descriptor can lead a later recorder to it."""
        self._follow(Follower("", descriptor, position), destinations.handle_in_tee(descriptor) or "")
        self._save_places()

    def copy(self) -> bool:
        """False where there is more to copy."""
        caught_up = True
        for follower in self._followers:
            for _ in range(_MOST_BLOCKS):
                if (data := follower.read()) is None:
                    break
                self._append(follower, data)
            else:
                caught_up = False
        return caught_up

    def _append(self, follower: Follower, data: bytes) -> None:
        """Noted before and after, so that a kill at any moment neither loses the block nor has it copied twice."""
        before, inode = self._places[follower], os.fstat(follower.descriptor).st_ino
        start = 0 if inode != before.inode or follower.position < before.position else before.position
        under_way = (follower.position, self._journal.log.size, len(data), zlib.crc32(data))
        self._places[follower] = _Place(follower.path, inode, start, before.handle, *under_way)
        self._save_places()
        with contextlib.suppress(OSError), open(self._path(home.OUTPUT), "ab") as log:
            log.write(data)
        self._places[follower] = _Place(follower.path, inode, follower.position, before.handle)
        self._save_places()

    def _save_places(self) -> None:
        """In place and in one write, since replacing a file makes ext4 flush it. Spaces cover what was there."""
        with contextlib.suppress(OSError):
            descriptor = home.private(self._path(_POSITIONS), os.O_WRONLY | os.O_CREAT)
            try:
                os.write(descriptor, json.dumps([*self._places.values()]).encode().ljust(os.fstat(descriptor).st_size))
            finally:
                os.close(descriptor)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path(_POSITIONS))


def last_written(folder: str) -> float:
    """When the job last wrote to any of its logs, by the wall clock."""
    times = [0.0]
    for path in (os.path.join(folder, home.OUTPUT), *(place.path for place in _saved_places(folder))):
        with contextlib.suppress(OSError):
            times.append(os.path.getmtime(path))
    return max(times)


def _saved_places(folder: str) -> list[_Place]:
    try:
        with open(os.path.join(folder, _POSITIONS)) as file:
            return [_Place(*fields) for fields in json.load(file)]
    except (OSError, ValueError, TypeError):
        return []


def _inode_of(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _start_of_job(descriptor: int, birth: float, appends: bool) -> int:
    """A log may hold earlier jobs too: this one's part is the last, unless that is over or older than the process."""
    file = os.fstat(descriptor)
    if file.st_mtime < time.time() - process.age(birth) - 0.05:
        return file.st_size
    start = max(file.st_size - _LONGEST_SEARCH, 0)
    analysis = Analysis()
    analysis.skip_to(start)
    while (position := analysis.position) < file.st_size and (data := os.pread(descriptor, BLOCK, position)):
        analysis.read(data)
    last = analysis.steps[-1]
    signs = last.signs
    over = signs.finished or signs.deaths or signs.shut_down or any(not seen.lasting for seen in signs.failures)
    if appends and over and not last.ready and not last.task.converses:
        return analysis.position
    if last.number > 1:
        return last.transcript.start
    return start if appends else 0

"""Copies into output.log what a job writes to files of its own."""

import contextlib
import json
import os
import time

from modeltop.analysis.fold import Analysis
from modeltop.errors import reason
from modeltop.probes import output, process
from modeltop.recorder.journal import Journal
from modeltop.store import home
from modeltop.store.follower import BLOCK, Follower
from modeltop.units import MIB

_POSITIONS = "following.json"
_LONGEST_SEARCH = 64 * MIB
_MOST_BLOCKS = 256
_MOST_FILES = 32


class Copier:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._followers: list[Follower] = []
        self.never_follow: tuple[int, ...] = ()
        with contextlib.suppress(OSError, ValueError, TypeError), open(self._path(_POSITIONS)) as file:
            for path, inode, position in json.load(file):  # where the recorder before this one had got to
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                self._followers.append(
                    Follower(path, descriptor, position if os.fstat(descriptor).st_ino == inode else 0)
                )

    def _path(self, name: str) -> str:
        return os.path.join(self._journal.folder, name)

    def follow_process(self, pid: int, birth: float) -> str | None:
        """Returns why its output cannot be had, if so."""
        found = output.find_output(pid, self._journal.run.log_source)
        problems = [self.follow_file(place, birth) for place in found.files]
        return found.why or (problems[0] if problems and all(problems) else None)

    def follow_file(self, place: output.Destination, birth: float) -> str | None:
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
            self._followers.pop(0).close()
        self._followers.append(Follower(place.path, descriptor, _start_of_job(descriptor, birth, place.appends)))
        self._save_positions()
        return None

    def follow_removed_log(self, descriptor: int, position: int) -> None:
        self._followers.append(Follower("", descriptor, position))

    def copy(self) -> bool:
        """False where there is more to copy."""
        caught_up, copied = True, False
        for follower in self._followers:
            for _ in range(_MOST_BLOCKS):
                if not (blocks := list(follower.read())):
                    break
                copied = True
                with contextlib.suppress(OSError), open(self._path(home.OUTPUT), "ab") as log:
                    log.writelines(blocks)
            else:
                caught_up = False
        if copied:
            self._save_positions()
        return caught_up

    def _save_positions(self) -> None:
        places = [[one.path, os.fstat(one.descriptor).st_ino, one.position] for one in self._followers if one.path]
        with contextlib.suppress(OSError):
            home.replace_file(self._path(_POSITIONS), json.dumps(places).encode())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path(_POSITIONS))


def _start_of_job(descriptor: int, birth: float, appends: bool) -> int:
    """A log may hold earlier jobs too: this one's part is the last, unless that is over or older than the process."""
    file = os.fstat(descriptor)
    if file.st_mtime < time.time() - process.age(birth) - 0.05:
        return file.st_size
    start = max(file.st_size - _LONGEST_SEARCH, 0)
    analysis = Analysis()
    analysis.scanner.skip_to(start)
    while (position := analysis.scanner.position) < file.st_size and (data := os.pread(descriptor, BLOCK, position)):
        analysis.read(data)
    last = analysis.steps[-1]
    over = last.finished or last.deaths or last.shut_down or any(not seen.failure.lasting for seen in last.failures)
    if appends and over and not last.ready and last.task != "generate":
        return analysis.scanner.position
    return last.log_start if last.number > 1 else 0 if not (start and appends) else start

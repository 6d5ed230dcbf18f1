"""samples.jsonl: one fact a line, in order of time."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from typing import BinaryIO

from modeltop.core import codec
from modeltop.core.facts import FACTS, MemoryRead, Run, Sample
from modeltop.core.units import KIB, MIB
from modeltop.store import allocation, home

LONGEST_LINE = 16 * MIB
_KINDS = {kind.__struct_config__.tag: kind for kind in FACTS}
_RESERVED = 256 * KIB
_MOST_UNWRITTEN = 4 * MIB


def to_line(sample: Sample) -> bytes:
    """The fact's own fields, after its kind, its time and the log's length."""
    fields = codec.to_plain(sample.fact)
    return codec.to_json({"kind": fields["kind"], "t": sample.t, "log": sample.log, **fields}) + b"\n"


def from_line(line: bytes) -> Sample | None:
    """None for a kind that is not known. Raises ValueError for a damaged line."""
    try:
        fields = codec.parse_json(line.rpartition(b"\0")[2])  # a power cut may have left zeros before it
        if (kind := _KINDS.get(fields["kind"])) is None:
            return None
        t, log = codec.from_plain(tuple[float, int], (fields["t"], fields["log"]))
        return Sample(t, log, codec.from_plain(kind, fields))
    except (KeyError, TypeError) as error:
        raise ValueError(error) from None


class SampleReader:
    """Keeps its place by time, so it goes on in a file that was thinned or restored."""

    def __init__(self, path: str, after: float | None = None) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self.last_t = after
        self.damaged = False
        self._reopen()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def next(self) -> Sample | None:
        while (sample := self._read()) is None and self._reopen():
            pass
        return sample

    def _read(self) -> Sample | None:
        while self._file and (line := self._file.readline(LONGEST_LINE)):
            if not line.endswith(b"\n") and len(line) < LONGEST_LINE:  # torn, or still being written
                self._file.seek(-len(line), os.SEEK_CUR)
                break
            try:
                sample = from_line(line)
            except ValueError:
                self.damaged |= bool(line.strip())
                continue
            if sample and (self.last_t is None or sample.t > self.last_t):
                self.last_t = sample.t
                return sample
        return None

    def _reopen(self) -> bool:
        try:
            if self._file and os.path.samestat(os.stat(self._path), os.fstat(self._file.fileno())):
                return False
            file = open(self._path, "rb")  # noqa: SIM115
        except OSError:
            return False
        self.close()
        self._file = file
        if self.last_t is not None:
            _seek_near(file, self.last_t)
        return True


def _seek_near(file: BinaryIO, t: float) -> None:
    """To the start of a line at or shortly before the first one after `t`."""
    low, high = 0, file.seek(0, os.SEEK_END)
    while high - low > 4 * KIB:
        file.seek(middle := (low + high) // 2)
        file.readline(LONGEST_LINE)
        start = file.tell()
        try:
            sample = from_line(file.readline(LONGEST_LINE))
        except ValueError:
            sample = None
        low, high = (start, high) if sample and sample.t <= t and start < high else (low, middle)
    file.seek(low)


class SampleWriter:
    """Never raises for a full disk: what it cannot write waits, and goes out when there is room."""

    def __init__(self, folder: str, run: Run) -> None:
        self._path = os.path.join(folder, home.SAMPLES)
        self._open()
        self._unwritten = b""
        self._to_sync = threading.Event()
        if not self.size:
            self._write(codec.to_json({"kind": "run", **codec.to_plain(run)}) + b"\n")
        elif os.pread(self._descriptor, 1, self.size - 1) != b"\n":
            self._write(b"\n")
        threading.Thread(target=self._keep_syncing, daemon=True).start()

    def _open(self) -> None:
        self._descriptor = home.private(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self.size = self._reserved_to = os.fstat(self._descriptor).st_size

    def add(self, sample: Sample) -> None:
        if len(self._unwritten) < _MOST_UNWRITTEN or not sample.fact.routine:
            self._write(to_line(sample))

    def _write(self, data: bytes) -> None:
        self._unwritten += data
        if self.size > self._reserved_to - _RESERVED // 2:
            allocation.reserve(self._descriptor, self.size, _RESERVED)
            self._reserved_to = self.size + _RESERVED
        with contextlib.suppress(OSError):
            written = os.write(self._descriptor, self._unwritten)
            self.size, self._unwritten = self.size + written, self._unwritten[written:]

    def sync_soon(self) -> None:
        """On another thread, since a sync can take seconds on a machine that is thrashing."""
        self._to_sync.set()

    def _keep_syncing(self) -> None:
        while self._to_sync.wait():
            self._to_sync.clear()
            self.sync()

    def sync(self) -> None:
        with contextlib.suppress(OSError):
            os.fsync(self._descriptor)

    def release_reserve(self) -> None:
        with contextlib.suppress(OSError):
            os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size)

    def rewrite(self, slots: int | None = None) -> None:
        """Writes the file anew under its name. With `slots`, the older three quarters are thinned to that many."""
        draft = self._path + ".new"
        with open(os.dup(self._descriptor), "rb") as old, open(draft, "wb", opener=home.private) as new:
            old.seek(0)
            if slots:
                new.writelines(_thinned(old, self.size * 3 // 4, slots))
            new.writelines(old)
            new.flush()
            os.fsync(new.fileno())
        os.replace(draft, self._path)
        os.close(self._descriptor)
        self._open()


def _thinned(file: BinaryIO, end: int, slots: int) -> Iterator[bytes]:
    """Of each slot of time, the readings that hold its peaks and its last ones, and every other kind of fact."""
    file.seek(end)
    file.readline()
    try:
        slot_seconds = max(json.loads(file.readline())["t"] / slots, 1e-3)
    except (ValueError, KeyError, TypeError):
        slot_seconds = 600
    file.seek(0)
    kept: dict[object, tuple[float, int, bytes]] = {}
    slot, position = 0, 0
    while position < end and (line := file.readline()):
        position += len(line)
        try:
            sample = from_line(line)
        except ValueError:
            continue
        routine = sample is not None and sample.fact.routine
        if not routine or (sample and int(sample.t / slot_seconds) != slot):
            yield from (old for _, old in sorted({entry[1:] for entry in kept.values()}))
            kept, slot = {}, int(sample.t / slot_seconds) if sample else slot
        if sample is None or not routine:
            yield line
            continue
        for key, score in _scores(sample):
            if key not in kept or score >= kept[key][0]:
                kept[key] = (score, position, line)
    yield from (old for _, old in sorted({entry[1:] for entry in kept.values()}))


def _scores(sample: Sample) -> Iterator[tuple[object, float]]:
    fact = sample.fact
    if not isinstance(fact, MemoryRead):
        yield type(fact), sample.t
        return
    yield "least available", -fact.host.available
    yield "most held", fact.most_ram_held
    yield from ((number, gpu.run) for number, gpu in enumerate(fact.gpus) if gpu.run)

"""Plays a record or a log again from its start, and goes to any moment of it."""

import pickle
import time

from modeltop.analysis.run import Analysis
from modeltop.analysis.snapshots import NoSuchStep, SnapshotBuilder
from modeltop.core import events as e
from modeltop.core.snapshot import Snapshot
from modeltop.engines import known_layouts
from modeltop.logs.scanner import Scanner
from modeltop.store.log_source import LogSource
from modeltop.store.logfile import LogFile
from modeltop.store.record_source import RecordSource, read_log
from modeltop.store.source import Source, deadline_for

_BOOKMARKS = 24
_MOST_MOMENTS = 200_000


class Replay(Source):
    """Plays from `start` to `end`, in the run's seconds: all of it, or the step that `original` has chosen.

    At the end it shows `original` itself.
    """

    def __init__(self, original: RecordSource | LogSource, speed: float = 1.0) -> None:
        original.poll()
        self.original, self.speed, self.title = original, speed, original.title
        self.step_number, self.paused = original.step_number, False
        self._polled_at = time.monotonic()
        self._bookmarks: list[tuple[float, bytes]] = []
        self._reached = 0.0
        if isinstance(original, RecordSource):
            self._record: RecordSource | None = RecordSource(original.folder, from_start=True)
            self.start, self.end = 0.0, original.analysis.now or 0.0
            self.analysis = self._record.analysis
        else:
            self._record, self.analysis = None, Analysis()
            self._moments = _imagined_times(original.log, original.snapshot().step.seconds)
            self.start, self.end = 0.0, self._moments[-1][0]
        self._bookmark_every = self.end / _BOOKMARKS
        if self.step_number:
            self._keep_to_step(self.step_number)
        self.position = self.start
        self._bookmark()

    def _keep_to_step(self, number: int) -> None:
        jobs = [step for step in self.original.analysis.steps if step.is_job]
        if number > len(jobs):  # it is known only from a line that has no end yet
            return
        step, *later = jobs[number - 1 :]
        if self._record:
            self.start = step.timing.noticed_at or step.timing.began_at or 0.0
            self.end = step.timing.ended_at or self.end
        else:
            self.start = self._time_of(step.transcript.start + 1)  # once its first line has been read
            self.end = self._time_of(later[0].transcript.start) if later else self.end

    def _time_of(self, offset: int) -> float:
        return next((t for t, reached in self._moments if reached >= offset), self.end)

    @property
    def log(self) -> LogFile:  # type: ignore[override]
        """The original's log."""
        return self.original.log

    @property
    def at_end(self) -> bool:
        """Whether it has played to its end."""
        return self.position >= self.end

    @property
    def log_end(self) -> int:
        return self.original.log_end if self.at_end else self.log.shown_offset(self.analysis.position)

    def close(self) -> None:
        self.leave().close()

    def leave(self) -> RecordSource | LogSource:
        """Ends the replay, and gives back what it was made from."""
        if self._record:
            self._record.close()
        return self.original

    def seek(self, position: float) -> None:
        """Goes to this time, at the next poll."""
        self.position = min(max(position, self.start), self.end)

    def poll(self, budget: float | None = None) -> bool:
        now, deadline = time.monotonic(), deadline_for(budget)
        if not self.paused:
            self.seek(self.position + (now - self._polled_at) * self.speed)
        self._polled_at = now
        if self.at_end:
            return self.original.poll(budget)
        self._go_back()
        while self._reached < self.position:
            goal = min(self.position, self._bookmarks[-1][0] + self._bookmark_every)
            goal = goal if goal > self._reached else self.position
            if not self._advance(goal, deadline):
                return False
            self._reached = goal
            if goal >= self._bookmarks[-1][0] + self._bookmark_every:
                self._bookmark()
        return True

    def _advance(self, until: float, deadline: float) -> bool:
        if self._record:
            return self._record.advance(until, deadline)
        offset = max((offset for t, offset in self._moments if t <= until), default=0)
        return read_log(self.analysis, self.log, offset, deadline)

    def _bookmark(self) -> None:
        self._bookmarks.append((self._reached, pickle.dumps(self.analysis)))

    def _go_back(self) -> None:
        """Goes to the last bookmark before the position, if the analysis is past the position or far short of it."""
        t, state = next(mark for mark in reversed(self._bookmarks) if mark[0] <= self.position)
        if max(self._reached, self.analysis.now or 0) > self.position or t > self._reached:
            self._reached, self.analysis = t, pickle.loads(state)
            if self._record:
                self._record.resume_from(self.analysis)

    def snapshot(self) -> Snapshot:
        builder = self.builder()
        try:
            return builder.snapshot(self.step_number)
        except NoSuchStep:  # its first line is yet to come
            return builder.snapshot()

    def builder(self) -> SnapshotBuilder:
        if self.at_end:
            return self.original.builder()
        return (
            SnapshotBuilder(self.analysis, self._record.run, True, self.position)
            if self._record
            else SnapshotBuilder(self.analysis, None, True)
        )


def _imagined_times(log: LogFile, seconds: float | None) -> list[tuple[float, int]]:
    """A bare log has no times, so its events are spread over its length: by when, how many bytes."""
    scanner, moments, t, chunk_seconds = Scanner(), [(0.0, 0)], 0.0, 0.5
    while data := log.read(scanner.position, 2**18)[1]:
        found = scanner.feed(data, known_layouts())
        for one in found if len(moments) < _MOST_MOMENTS else ():
            moments.append((t, one.offset or 0))
            if isinstance(one.event, e.PassTime):
                chunk_seconds = max(one.event.seconds, 0.05)
            t += chunk_seconds if isinstance(one.event, e.Chunk | e.LoadCounter | e.TensorBegan | e.Advanced) else 0.02
    for one in scanner.peek(known_layouts()):
        moments.append((t, one.offset or 0))
        t += chunk_seconds if isinstance(one.event, e.LoadCounter) else 0.02
    scale = seconds / t if seconds and t else 1
    return [(when * scale, offset) for when, offset in (*moments, (t, scanner.position))]

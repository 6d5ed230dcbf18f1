"""How far a load has come, from the best source there is."""

from dataclasses import dataclass, field

from modeltop.core.facts import LoadRead
from modeltop.core.series import History, Rate
from modeltop.core.snapshot import Load

LOG_COUNTER = "log counter"
MAPPED = "mapped pages"
HEADER_SHARE = 0.01  # the first bytes read are headers, and buffers are often taken just after them


@dataclass
class Loading:
    began: bool = False
    finished: bool = False
    counter: int | None = None
    counter_total: int | None = None
    repacked: int | None = None
    repackable: int = 0
    fraction: float | None = None
    dots: int = 0
    measured: LoadRead | None = None
    buffers: dict[str, int] = field(default_factory=dict)
    began_at: float | None = None
    ended_at: float | None = None
    rate: Rate = field(default_factory=Rate)
    rates: History = field(default_factory=History)

    def begin(self, now: float | None) -> None:
        if not self.began:
            self.began, self.began_at = True, now

    def finish(self, now: float | None) -> None:
        if not self.finished:
            self.began, self.finished, self.ended_at = True, True, now

    def position(self, model_size: int | None) -> Load:
        """Only `done`, `total`, `fraction`, `source` and `finished`."""
        counted = self.counter is not None or self.repacked is not None
        total = self.counter_total or (self.measured.total if self.measured and not counted else model_size)
        done, fraction, source = None, None, None
        if counted:
            # The repack leaves its tensors out of the counters, and also copies some that it does not replace.
            repacked = (self.repackable or self.repacked) if self.repacked else 0
            done, source = repacked + (self.counter or 0), LOG_COUNTER
        elif self.measured:
            done, source = self.measured.done, self.measured.source
        if done is not None and total:
            done = min(done, total)
            fraction = done / total
        if self.fraction is not None and self.fraction >= (fraction or 0):
            fraction, source = self.fraction, "log progress"
        elif self.dots and self.dots / 100 > (fraction or 0):
            fraction, source = min(self.dots / 100, 1.0), "log dots"
        if self.finished:
            fraction, source = 1.0, source if source and source != "log dots" else "log"
        if fraction is not None and total:
            done = round(fraction * total)
        return Load(done, total, fraction, source, self.finished)

    def note_move(self, now: float, model_size: int | None) -> bool:
        """Whether the load has moved since the last call."""
        done, total = self.position(model_size)[:2]
        if done is None or self.finished or (self.rate.marks and done <= self.rate.marks[-1][1]):
            return False
        if total and done < total * HEADER_SHARE:  # the time spent on headers says nothing of the pace to come
            self.rate.marks.clear()
        if self.rate.marks and now > (last := self.rate.marks[-1])[0]:
            self.rates.add(now, (done - last[1]) / (now - last[0]), lambda a, b: (a + b) / 2)
        self.rate.add(now, done)
        return True

    def view(self, model_size: int | None, now: float | None, moving: bool) -> Load:
        load = self.position(model_size)
        end = self.ended_at if self.finished else now
        seconds = end - self.began_at if end is not None and self.began_at is not None else None
        if self.finished:
            rate = load.done / seconds if load.done and seconds and len(self.rate.marks) > 1 else None
        else:
            rate = self.rate.per_second
        eta = self.rate.seconds_until(load.total, now) if load.total and moving and not self.finished else None
        buffers = tuple((*key.partition(" ")[::2], size) for key, size in self.buffers.items() if size)
        return load._replace(
            rate=rate, eta=eta, seconds=seconds or None, rates=tuple(self.rates.values), buffers=buffers
        )

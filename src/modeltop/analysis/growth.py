"""Tells steady growth after a load, such as that of a server's prompt cache, from a buffer that is taken once."""

from itertools import pairwise

from msgspec import field

from modeltop.core.codec import State
from modeltop.core.units import MIB

_FEWEST_MARKS, _MOST_MARKS = 5, 12
_LEAST_STEP = 4 * MIB
_PAUSES_ALLOWED = 3


class Growth(State):
    """`marks` has the time and the amount at each of the last few new highs. `base` is the least since the load."""

    base: int | None = None
    marks: list[tuple[float, int]] = field(default_factory=list)

    def add(self, t: float, held: int, available: int) -> None:
        """Takes in what the run holds now."""
        self.base = held if self.base is None else min(self.base, held)
        if self.marks and held < self.marks[len(self.marks) // 2][1]:
            self.marks = []
        if not self.marks or held >= self.marks[-1][1] + max(available // 500, _LEAST_STEP):
            self.marks = [*self.marks[1 - _MOST_MARKS :], (t, held)]

    def per_second(self, now: float) -> float | None:
        """None unless it has risen many times, by no one leap, and has not paused for much longer than it used to."""
        if len(self.marks) < _FEWEST_MARKS:
            return None
        (began, first), (last_at, last) = self.marks[0], self.marks[-1]
        steps = [(after[0] - before[0], after[1] - before[1]) for before, after in pairwise(self.marks)]
        has_paused = now - last_at > _PAUSES_ALLOWED * max(pause for pause, _ in steps[1:])
        if has_paused or last_at <= began or max(rise for _, rise in steps) > (last - first) / 2:
            return None
        return (last - first) / (last_at - began)

"""Projects a pool's peak from what each loaded byte has cost so far.

A false alarm costs trust, so there are two projections: the estimate that is shown, and a cautious one that must
exceed what is available before the answer is "will not fit".
"""

from itertools import pairwise

from msgspec import field

from modeltop.core.codec import State
from modeltop.core.series import Rate

_MOST_POINTS = 64
_LEAST_SPAN = 0.04


class Track(State):
    """One pool: (bytes loaded, bytes held) at each move of the load."""

    points: list[tuple[int, int]] = field(default_factory=list)
    growth: Rate = field(default_factory=Rate)

    def add(self, done: int, held: int) -> None:
        """Notes what is held at this point of the load."""
        if not self.points:
            del self.growth.marks[:-1]
        if not self.points or done > self.points[-1][0]:
            if len(self.points) >= _MOST_POINTS:
                # Drop the point that leaves the smallest hole, so the rest stay evenly spread.
                holes = [(after[0] - before[0], n) for n, (before, after) in enumerate(self._neighbours(), 1)]
                del self.points[min(holes)[1]]
            self.points.append((done, held))

    def _neighbours(self) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        return list(zip(self.points, self.points[2:], strict=False))

    def project(self, total: int, elsewhere: int) -> tuple[float, float] | None:
        """The estimate and the cautious figure, with `elsewhere` bytes of the rest going to other pools."""
        points = self.points
        if len(points) < 3 or (span := points[-1][0] - points[0][0]) < total * _LEAST_SPAN:
            return None
        middle = len(points) // 2
        cost, early, late = _slope(points), _slope(points[: middle + 1]), _slope(points[middle:])
        # Memory comes in steps (arenas), so what is held may be up to one step ahead of the load.
        step = max(max(b[1] - a[1] - cost * (b[0] - a[0]) for a, b in pairwise(points)), 0)
        cautious = max(min(early, late, cost - step / span), 0)
        if early > 3 * late and step > (points[-1][1] - points[0][1]) / 3:
            cost = late  # one early allocation, not a cost of each byte
        done, held = points[-1]
        left = max(total - done - elsewhere, 0)
        return held + cost * left, held - step + cautious * left


def _slope(points: list[tuple[int, int]]) -> float:
    mean_x, mean_y = (sum(values) / len(points) for values in zip(*points, strict=True))
    spread = sum((x - mean_x) ** 2 for x, _ in points)
    return max(sum((x - mean_x) * (y - mean_y) for x, y in points) / spread, 0) if spread else 0.0

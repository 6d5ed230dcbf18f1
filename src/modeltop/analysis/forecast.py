"""Projects each pool's peak from what each loaded byte has cost so far.

A false alarm costs trust, so there are two projections: the estimate that is shown, and a cautious one that must
exceed what is available before the answer is "will not fit".
"""

from itertools import pairwise
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from modeltop.analysis.loading import HEADER_SHARE
from modeltop.core.codec import State
from modeltop.core.facts import MemoryRead
from modeltop.core.names import LoadSource
from modeltop.core.series import Rate
from modeltop.core.snapshot import Forecast, Load
from modeltop.core.units import MIB, size

_MOST_POINTS = 64
_LEAST_SPAN = 0.04


class Holding(NamedTuple):
    """What the run holds in a pool that cannot be dropped, and what is left there."""

    name: str
    held: int
    free: int
    is_host: bool


class Expectation(NamedTuple):
    """What is known of the engine. `copies_all`: every weight ends up in memory. `pins_mapping`: even mapped ones."""

    copies_all: bool = False
    pins_mapping: bool = False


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


class Forecaster(State):
    """A track for each pool, by "host" or a card's number, and the `result` for the tightest."""

    tracks: dict[str, Track] = field(default_factory=dict)
    source: LoadSource | None = None
    first_free: dict[str, int] = field(default_factory=dict)
    result: Forecast = field(default_factory=Forecast)

    def add(self, t: float, reading: MemoryRead, load: Load, host_name: str, expect: Expectation) -> None:
        """Takes in one reading, and makes the forecast anew."""
        holdings = self._holdings(reading, host_name)
        if load.finished:
            self.result = _settled(holdings, load, reading)
            return
        if load.source != self.source:
            self.source = load.source
            for track in self.tracks.values():
                track.points = []
        forecasts = []
        for key, holding in holdings.items():
            track = self.tracks.setdefault(key, Track())
            track.growth.add(t, holding.held)
            if load.done and load.total and load.done >= load.total * HEADER_SHARE:
                track.add(load.done, holding.held)
            others = [other for name, other in holdings.items() if name != key and not other.is_host]
            forecast = _forecast(holding, others, track, load, reading, expect)
            forecasts.append(forecast if holding.is_host else replace(forecast, gpu=int(key)))
        self.result = min(forecasts, key=_room)

    def _holdings(self, reading: MemoryRead, host_name: str) -> dict[str, Holding]:
        own = reading.ram_held_firmly + reading.usage.swapped if reading.usage and reading.knows_share else None
        pools = [("host", host_name, own, reading.host.available)]
        pools += [
            (str(number), gpu.name, gpu.run, max(gpu.total - gpu.used, 0))
            for number, gpu in enumerate(reading.gpus)
            if not gpu.unified and gpu.total and gpu.used is not None
        ]
        holdings = {}
        for key, name, held, free in pools:
            lost = max(self.first_free.setdefault(key, free) - free, 0)  # stands in for a share that is not known
            holdings[key] = Holding(name, lost if held is None else held, free, key == "host")
        return holdings


def _room(forecast: Forecast) -> tuple[bool, float]:
    """Sorts the tightest first, and those with no estimate last."""
    if forecast.needed is None or not forecast.available:
        return True, 2 + (forecast.seconds_left or 1e12)
    return forecast.fits is not False, 1 - forecast.needed / forecast.available


def _forecast(
    pool: Holding, gpus: list[Holding], track: Track, load: Load, reading: MemoryRead, expect: Expectation
) -> Forecast:
    available = pool.free + pool.held
    growth = track.growth.per_second
    seconds_left = pool.free / growth if growth and growth > MIB else None
    if not load.total:
        return Forecast(pool.name, available=available, seconds_left=seconds_left)

    # Weights may go to a GPU that has taken room for them, or still has room.
    elsewhere = sum(gpu.held + (gpu.free if gpu.held or not pool.is_host else 0) for gpu in gpus)
    projected = track.project(load.total, elsewhere)
    mapped = load.source == "mapped pages"
    if pool.is_host and mapped and expect.pins_mapping:
        available = min([available, *(gpu.limit for gpu in reading.gpus if gpu.limit)])
        projected = pool.held + load.total, load.total
    elif pool.is_host and not gpus and not mapped and expect.copies_all and pool.held >= load.total / 10:
        estimate, cautious = projected or (0, 0)
        if projected or load.total > available:
            projected = max(estimate, load.total), max(cautious, load.total)
    if pool.is_host and mapped and not expect.pins_mapping:
        if load.total - elsewhere > available:
            return _too_large_to_cache(pool, load.total)
        projected = projected or (pool.held, pool.held)
    if projected is None or not (pool.is_host or pool.held):
        return Forecast(pool.name, available=available)

    needed = round(max(projected[0], pool.held))
    text = f"needs about {size(needed)}, {size(available)} available"
    can_swap = pool.is_host and not any(gpu.unified for gpu in reading.gpus) and not reading.host.ceiling
    swap = reading.host.swap_total - reading.host.swap_used if can_swap else 0
    if projected[1] > available + swap:
        return Forecast(pool.name, False, needed, available, seconds_left, finding=text)
    if needed > available:
        return Forecast(
            pool.name, None, needed, available, finding=text + ("; it may swap" if swap else "; it may not fit")
        )
    if pool.is_host and mapped and not expect.pins_mapping:
        text = f"it fits: {size(load.total)} mapped, {size(available)} available"
    return Forecast(pool.name, True, needed, available, finding=text)


def _too_large_to_cache(pool: Holding, total: int) -> Forecast:
    available = pool.free + pool.held
    text = f"{size(total)} mapped, {size(available)} available: the job will run slowly, but will not be killed"
    return Forecast(pool.name, True, pool.held, available, finding=text, slow=True)


def _settled(holdings: dict[str, Holding], load: Load, reading: MemoryRead) -> Forecast:
    """After the load, what the run holds is measured, context buffers and all."""
    host = holdings["host"]
    on_gpus = sum(pool.held for pool in holdings.values() if not pool.is_host)
    if load.source == "mapped pages" and load.total and load.total - on_gpus > host.free + host.held:
        return replace(_too_large_to_cache(host, load.total), includes_context=True)
    if reading.usage is None:
        return Forecast()
    measured = (
        Forecast(p.name, True, p.held, p.held + p.free, includes_context=True, gpu=None if p.is_host else int(key))
        for key, p in holdings.items()
        if p.held or p.is_host
    )
    return min(measured, key=_room)

"""Turns readings into bars, and keeps their peaks."""

from msgspec import field

from modeltop.core.codec import State
from modeltop.core.events import Device, FreeTable
from modeltop.core.facts import Gpu, MemoryRead
from modeltop.core.series import History, Rate
from modeltop.core.snapshot import Memory, Pool

_RECENT_SECONDS = 10


class MemoryUse(State):
    """One step's memory, as measured. Without a `reading`, the log's `table` and `devices` stand in."""

    reading: MemoryRead | None = None
    peak: int | None = None
    gpu_peaks: dict[int, int] = field(default_factory=dict)
    min_available: int | None = None
    recent: list[tuple[float, int]] = field(default_factory=list)
    last_available: int | None = None  # while the job still held its memory
    last_held: int = 0
    headroom: History = field(default_factory=History)
    shares: History = field(default_factory=History)
    swapping: Rate = field(default_factory=Rate)
    table: FreeTable | None = None
    devices: dict[int, Device] = field(default_factory=dict)

    def add(self, t: float, reading: MemoryRead) -> None:
        """Takes in one reading."""
        before = self.reading.usage if self.reading else None
        available = reading.host.available
        # A process that is dying has given most of its memory back, and would hide how little was left.
        if reading.usage and (not before or reading.usage.own * 2 >= before.own):
            self.last_available, self.last_held = available, reading.ram_held_firmly
        self.reading = reading
        if reading.knows_share:
            self.peak = max(self.peak or 0, reading.most_ram_held)
            self.shares.add(t, reading.ram_held, max)
        for number, gpu in enumerate(reading.gpus):
            if gpu.run is not None:
                self.gpu_peaks[number] = max(self.gpu_peaks.get(number, 0), gpu.run)
        self.min_available = available if self.min_available is None else min(self.min_available, available)
        self.recent = [*(mark for mark in self.recent if mark[0] > t - _RECENT_SECONDS), (t, available)]
        self.headroom.add(t, available, min)
        if reading.host.swapped is not None:
            self.swapping.add(t, reading.host.swapped, keep=4)

    @property
    def unified(self) -> bool:
        """Whether a GPU shares the machine's RAM."""
        gpus = self.reading.gpus if self.reading else ()
        return any(gpu.unified for gpu in gpus) or any(device.unified for device in self.devices.values())

    @property
    def pool_name(self) -> str:
        """What to call the machine's own memory."""
        if self.reading and self.reading.host.ceiling:
            return self.reading.host.ceiling
        return "unified memory" if self.unified else "RAM"

    def view(self, guard: int | None) -> Memory:
        """The bars and histories to show. `guard` is the floor at which the job would be stopped."""
        if self.reading is None:
            return self._from_log()
        host, usage = self.reading.host, self.reading.usage
        share = self.reading.ram_held if self.reading.knows_share else None
        # Mapped weights are page cache too: they show once, as the run's.
        cache = max(host.cache - (usage.mapped if usage and share is not None else 0), 0)
        run = share if share is None else min(share, max(host.total - host.free, 0))
        cache = min(cache, max(host.total - host.free - (run or 0), 0))
        others = max(host.total - host.free - cache - (run or 0), 0)
        pool = Pool(self.pool_name, host.total, run, others, cache, host.free, host.available, self.peak, self.unified)
        gpus = tuple(_pool(gpu, self.gpu_peaks.get(n), host.total) for n, gpu in enumerate(self.reading.gpus))
        return Memory(
            pool,
            gpus or self._logged_gpus(host.total),
            swap_total=host.swap_total,
            swap_used=host.swap_used,
            swap_rate=self.swapping.per_second,
            pressure=host.pressure,
            min_available=self.min_available,
            headroom=tuple(self.headroom.values),
            shares=tuple(self.shares.values),
            guard=guard,
        )

    def _from_log(self) -> Memory:
        if (table := self.table) is None:
            total = next((device.total for device in self.devices.values() if device.unified), None)
            host = Pool(self.pool_name, total, unified=True) if total else None
            return Memory(host, self._logged_gpus(total), from_log=True)
        others = max(table.total - table.free - table.cache, 0)
        pool = Pool(self.pool_name, table.total, None, others, table.cache, table.free, table.available)
        return Memory(
            pool._replace(unified=self.unified), self._logged_gpus(table.total), table.estimated, from_log=True
        )

    def _logged_gpus(self, host_total: int | None) -> tuple[Pool, ...]:
        return tuple(
            Pool(device.name, host_total if device.unified else device.total, unified=device.unified)
            for device in self.devices.values()
        )


def _pool(gpu: Gpu, peak: int | None, host_total: int) -> Pool:
    total = host_total if gpu.unified else gpu.total
    free = None if gpu.used is None or total is None or gpu.unified else max(total - gpu.used, 0)
    others = None if gpu.used is None else max(gpu.used - (gpu.run or 0), 0)
    return Pool(
        gpu.name, total, gpu.run, others, free=free, available=free, peak=peak, unified=gpu.unified, limit=gpu.limit,
        utilization=gpu.utilization, watts=gpu.watts, celsius=gpu.celsius,
    )  # fmt: skip

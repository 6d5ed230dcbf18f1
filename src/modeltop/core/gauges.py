"""The figures in one look at the machine. They are stored in records: add fields, and change none."""

from modeltop.core.codec import Recorded
from modeltop.core.hardware import maker_of
from modeltop.core.names import Throttle
from modeltop.core.units import MIB

_TOKEN_AMOUNT = 512 * MIB


class Host(Recorded, frozen=True):
    """RAM as the job meets it. `ceiling` names what makes `total` lower than the machine's RAM."""

    total: int
    available: int
    free: int
    cache: int
    swap_total: int = 0
    swap_used: int = 0
    swapped: int | None = None  # bytes moved to or from swap since boot
    pressure: float | None = None  # percent of the last 10 s that tasks waited for memory
    ceiling: str | None = None


class Usage(Recorded, frozen=True):
    """The run's processes together. `own` cannot be dropped under pressure; `mapped` can."""

    own: int
    mapped: int = 0
    swapped: int = 0
    state: str = "S"
    cpu: float = 0.0
    peak: int = 0  # the kernel's own high-water mark of the model process, which no sampling can miss


class Spent(Recorded, frozen=True):
    """All that the run's processes have used so far, those that have ended too: CPU seconds, and bytes of the disk."""

    cpu: float
    read: int | None = None
    written: int | None = None


class Gpu(Recorded, frozen=True):
    """One GPU. `unified` memory is the machine's RAM, and `limit` is how much the GPU may take in all.

    The firmware may have carved some RAM out for it. That counts in `limit`, `used` and `run`, and is no longer RAM.
    """

    name: str
    total: int | None = None
    used: int | None = None
    run: int | None = None
    unified: bool = False
    limit: int | None = None
    utilization: int | None = None
    watts: int | None = None
    celsius: int | None = None
    throttle: Throttle | None = None
    joules: int | None = None  # since the driver was loaded
    carved_free: int = 0
    carved_run: int = 0
    uuid: str | None = None  # only its start

    @property
    def shows_in_rss(self) -> bool:
        """Whether what a process holds through it counts as that process's own memory, as on a Mac."""
        return self.unified and maker_of(self.name) == "Apple"

    @property
    def is_idle(self) -> bool:
        """Whether the run is known to hold no more there than a library takes as it looks round."""
        most_held = self.used if self.run is None else self.run
        return most_held is not None and most_held < _TOKEN_AMOUNT

    @property
    def ram_held(self) -> int | None:
        """What the run holds of RAM through it, and RSS does not see. None where that cannot be told."""
        if not self.unified or self.shows_in_rss:
            return 0
        if self.run is None:
            return 0 if self.is_idle else None
        return self.run - self.carved_run


class Runner(Recorded, frozen=True):
    """A process that a server has started for one model. `name` is the one that the user asks for it by."""

    port: int
    path: str | None = None
    name: str | None = None
    memory: int | None = None
    gpu_share: float | None = None

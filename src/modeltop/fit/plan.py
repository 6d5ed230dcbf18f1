"""Sets what a job asks for against what the machine has: one calculation for `check` and the forecast."""

from typing import NamedTuple

from modeltop.core.names import Cause
from modeltop.core.units import size
from modeltop.fit.demand import Demand, demand_of
from modeltop.fit.job import Job
from modeltop.fit.machine import Machine, Room
from modeltop.fit.need import Need


class Pool(NamedTuple):
    """What a job needs of one pool."""

    room: Room
    need: Need

    @property
    def fits(self) -> bool | None:
        """False only where even the low end does not fit, and None where that is not known."""
        if (available := self.room.available) is None:
            return None
        if self.need.surely_firm > available + self.room.leeway:
            return False
        return None if self.need.possibly_firm > available else True

    @property
    def is_over(self) -> bool:
        """Whether the best estimate is too much, even if the low end is not."""
        return self.room.available is not None and self.need.firm > self.room.available

    @property
    def is_slow(self) -> bool:
        """Whether it only fits because weights can be dropped, and read again."""
        return bool(self.fits) and self.need.total > (self.room.available or 0)

    @property
    def short_by(self) -> int:
        """How much is lacking, at the low end of any guess."""
        return max(self.need.firm - self.need.less - (self.room.available or 0), 0)

    @property
    def cause(self) -> Cause:
        """What a job fails of that does not fit here."""
        return "gpu_out_of_memory" if self.room.is_card else "out_of_memory"

    @property
    def refusal(self) -> str:
        """What to say where it does not fit."""
        need, room = self.need, self.room
        amount = f"{'at least' if need.is_guess else 'about'} {size(need.firm - need.less)}"
        beside = " beside its mapped weights" if need.mapped > need.firm / 20 else ""
        figures = f"it needs {amount}{beside}, and {size(room.available)} is available"
        return f"it will not fit in {room.title}, which is short by {size(self.short_by)}: {figures}"

    @property
    def caution(self) -> str | None:
        """What to say where it may not fit, or is going to be slow."""
        need, room = self.need, self.room
        if room.available is None:
            return f"it needs {amount_of(need)} in {room.title}, whose free memory cannot be read"
        told = f"it needs {amount_of(need)} in {room.title}, and {size(room.available)} is available"
        if self.is_slow:
            return f"{told}: the model uses mmap, so the job will run slowly, but will not be killed"
        if self.fits is not None:
            return None
        if need.firm + need.more <= room.available:
            return f"{told}: it will run slowly, or be killed if this build copies the weights"
        return f"{told}: it may {'swap' if room.leeway and need.firm > room.available else 'not fit'}"


def amount_of(need: Need) -> str:
    """Such as "about 6.00 GiB", or a range where it rests on a guess."""
    low, high = size(need.total - need.less), size(need.total + need.more)
    return f"{low} to {high}" if need.is_guess else f"about {size(need.total)}"


class Plan(NamedTuple):
    """The host's pool, and that of each GPU that the job uses."""

    pools: tuple[Pool, ...]
    demand: Demand

    @property
    def need(self) -> Need:
        """Of all pools together."""
        return Need().plus(*(pool.need for pool in self.pools))

    @property
    def fits(self) -> bool | None:
        """Whether it fits in every pool."""
        answers = {pool.fits for pool in self.pools}
        return False if False in answers else None if None in answers else True

    @property
    def room_to_grow(self) -> int:
        """The RAM that is left once it has all that it needs."""
        host = self.pools[0]
        return max((host.room.available or 0) - host.need.firm, 0)

    @property
    def growth_caution(self) -> str:
        """What to say where that is less than it may grow by."""
        return (
            f"as it is used, its saved prompts may take {size(self.demand.growth)} more, and only "
            f"{size(self.room_to_grow)} is left for them: limit them with --cache-ram and --ctx-checkpoints"
        )


def plan_for(job: Job, machine: Machine) -> Plan:
    """From the header alone."""
    return plan_of(demand_of(job, machine.gpus, machine.ram), machine)


def plan_of(demand: Demand, machine: Machine) -> Plan:
    """On unified memory each byte is counted once, in the pool whose ceiling it meets first."""
    in_ram, *on_gpus = demand.needs
    pools = []
    for need, room in zip(on_gpus, machine.rooms, strict=True):
        if room is None:
            in_ram = in_ram.plus(need)
        elif need.total:
            pools.append(Pool(room, need._replace(compute=need.compute + room.runtime)))
    host = Pool(machine.host, in_ram)
    for number, pool in enumerate(pools):
        if pool.room.ram_spare is not None:
            host, pools[number] = _sharing_ram(host, pool, pool.room.ram_spare)
    return Plan((host, *pools), demand)


def _sharing_ram(host: Pool, gpu: Pool, ram_spare: int) -> tuple[Pool, Pool]:
    """The host is served first, and then has whatever the GPU leaves."""
    host_free, gpu_free = host.room.free or 0, gpu.room.free or 0
    for_host = min(max(host.need.firm - host.room.held, 0), host_free)
    given_up = min(max(for_host - ram_spare, 0), gpu_free)
    leeway = gpu.room.leeway + given_up if gpu.room.leeway else 0
    for_gpu = min(max(gpu.need.total - gpu.room.held, 0), gpu_free - given_up)
    left = min(ram_spare + gpu_free - for_gpu, host_free)
    return (
        host._replace(room=host.room._replace(free=left)),
        gpu._replace(room=gpu.room._replace(free=gpu_free - given_up, leeway=leeway)),
    )

"""How much memory a job could take."""

from typing import NamedTuple

from modeltop.core.facts import MemoryRead


class Room(NamedTuple):
    """`gpu` is the free memory of the discrete cards."""

    host: int
    swap: int = 0
    gpu: int = 0

    @classmethod
    def of(cls, reading: MemoryRead) -> "Room":
        """What is free, and what the job has taken already."""
        host = reading.host
        cards = [gpu for gpu in reading.gpus if not gpu.unified]
        on_cards = sum(gpu.total - (gpu.used or 0) + (gpu.run or 0) for gpu in cards if gpu.total)
        return cls(host.available + reading.ram_held_firmly, host.swap_total - host.swap_used, on_cards)

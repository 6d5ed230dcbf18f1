"""Benchmarking: a table of speeds, with a new load for each of its models or settings."""

from modeltop.core import events as e
from modeltop.tasks.base import StepAccess, Task


class Bench(Task, tag="bench"):
    """Its speeds are the newest row's."""

    name = "bench"
    panel = "tokens"
    activity = "a benchmark"
    loads_repeatedly = True

    def take_event(self, step: StepAccess, found: e.Found, now: float | None) -> None:
        match found.event:
            case e.Speed(from_timings=True):
                pass  # a verbose bench prints these between its rows
            case e.Speed() as row:
                self.speeds.add(row)
                step.begin_work(now)
            case _:
                super().take_event(step, found, now)

    def announce(self, step: StepAccess, work: e.WorkBegan, now: float | None) -> None:
        """Its table's heading comes before the first load, so that load is not taken to be over."""
        step.progress.announced = step.progress.begun = True

    def success(self, step: StepAccess, seconds: float | None) -> str:
        return self.speeds.closing_words(seconds)

"""What a viewer reads from: a record, a bare log, or a replay of either."""

import time
from abc import ABC, abstractmethod

from modeltop.analysis.run import Analysis
from modeltop.analysis.snapshots import View
from modeltop.core.errors import UserError
from modeltop.core.snapshot import Snapshot
from modeltop.core.units import count_of
from modeltop.store.logfile import LogFile


class Source(ABC):
    analysis: Analysis
    log: LogFile
    step: int | None = None
    title: str = ""

    @abstractmethod
    def poll(self, budget: float | None = None) -> bool:
        """Takes in what is new, for at most about `budget` seconds. True once there is no more for now."""

    @abstractmethod
    def view(self) -> View: ...

    @abstractmethod
    def close(self) -> None: ...

    def snapshot(self) -> Snapshot:
        view = self.view()
        try:
            return view.snapshot(self.step)
        except IndexError:
            raise UserError(f"there is no step {self.step}: the run has {count_of(len(view.jobs()), 'step')}") from None

    @property
    def log_end(self) -> int:
        """How much of the log belongs to the moment shown."""
        return self.log.shown_offset()


def deadline_for(budget: float | None) -> float:
    return float("inf") if budget is None else time.monotonic() + budget

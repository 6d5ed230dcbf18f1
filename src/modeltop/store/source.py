"""What a viewer reads from: a record, a bare log, or a replay of either."""

import time
from abc import ABC, abstractmethod

from modeltop.analysis.run import Analysis
from modeltop.analysis.snapshots import NoSuchStep, SnapshotBuilder
from modeltop.core.errors import UserError
from modeltop.core.snapshot import Snapshot, StepSnapshot
from modeltop.core.units import count_of
from modeltop.store.logfile import LogFile


class Source(ABC):
    """Gives snapshots, of the whole run or of the step that `step_number` chooses. Only the store reads `analysis`."""

    analysis: Analysis
    log: LogFile
    step_number: int | None = None
    title: str = ""

    @abstractmethod
    def poll(self, budget: float | None = None) -> bool:
        """Takes in what is new, for at most about `budget` seconds. True once there is no more for now."""

    @abstractmethod
    def builder(self) -> SnapshotBuilder:
        """The analysis, with whether the job is live and what time it is."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of its files."""

    def snapshot(self) -> Snapshot:
        """The run as it stands."""
        builder = self.builder()
        try:
            return builder.snapshot(self.step_number)
        except NoSuchStep:
            steps = count_of(len(builder.steps()), "step")
            raise UserError(f"there is no step {self.step_number}: the run has {steps}") from None

    def steps(self) -> list[StepSnapshot]:
        """Each of its model jobs."""
        return self.builder().steps()

    @property
    def revision(self) -> object:
        """A value that changes whenever a poll has brought something new."""
        return self.analysis.position, self.analysis.now if self.analysis.recorded else None

    @property
    def log_end(self) -> int:
        """How much of the log belongs to the moment shown."""
        return self.log.shown_offset()


def deadline_for(budget: float | None) -> float:
    """The time at which a budget of seconds is spent, which is never for None."""
    return float("inf") if budget is None else time.monotonic() + budget

"""A step whose task has not shown yet, or never does."""

from modeltop.core.names import TaskName
from modeltop.tasks.scoring import Scoring


class Unknown(Scoring, tag="unknown"):
    """It keeps any scores that it meets, since a log that was cut at its start has them with nothing to name a task."""

    name = None
    scores_chunks = False

    def gives_way_to(self, name: TaskName) -> bool:
        return True

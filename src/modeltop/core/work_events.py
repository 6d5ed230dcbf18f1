"""What a Python job's log can say of its progress and of its training."""

from modeltop.core.events import Event


class Bar(Event, frozen=True):
    """One drawing of a tqdm bar. Its times are in seconds, and its `rate` is for each second."""

    label: str
    done: int
    total: int | None
    elapsed: int
    left: int | None = None
    rate: float | None = None
    counts_bytes: bool = False


class StepsPlanned(Event, frozen=True):
    """Training begins, and is to take so many steps."""

    total: int


class Trained(Event, frozen=True):
    """A report on training. A figure that is not a number is infinite here. With no `step`, a bar has that."""

    loss: float
    gradient_norm: float | None = None
    learning_rate: float | None = None
    epoch: float | None = None
    step: int | None = None


class Evaluated(Event, frozen=True):
    """The loss on data that is not trained on."""

    loss: float
    step: int | None = None


class Checkpointed(Event, frozen=True):
    """The job says that it saves its state."""

    path: str
    step: int | None = None

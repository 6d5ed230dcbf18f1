"""All that is known of one model job. It is stored in checkpoints, so a field keeps its name and meaning."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from modeltop.analysis.forecast import Forecaster
from modeltop.analysis.loading import Loading
from modeltop.analysis.memory import MemoryUse
from modeltop.core.events import Death, Failure, Result
from modeltop.core.facts import ImatrixRead, InputsRead, OutputChecked, ProcessExited, ProcessStarted
from modeltop.core.invocation import Invocation, identify
from modeltop.core.series import Rate
from modeltop.core.snapshot import Alert, Evidence, ModelInfo
from modeltop.tasks.curve import Curve

_MOST_ALERTS = 100


class Seen(NamedTuple):
    """A failure in the log. It is `doubtful` where a model may have written it."""

    failure: Failure
    line: Evidence
    t: float | None = None
    doubtful: bool = False


@dataclass
class Quantizing:
    target: str | None = None
    output: str | None = None
    read: int = 0
    written: int = 0
    weights: int = 0
    current: tuple[int, int] | None = None  # the tensor under way: its number and weights
    fallbacks: int = 0
    final_size: int | None = None


@dataclass
class Step:
    number: int = 1
    engine: str | None = None
    task: str | None = None
    log_start: int = 0
    markers: list[str] = field(default_factory=list)
    quoting: bool = False
    mixed: bool = False  # another job wrote to the log at the same time

    process: ProcessStarted | None = None
    exit: ProcessExited | None = None
    inputs: InputsRead | None = None
    output: OutputChecked | None = None
    began_at: float | None = None
    ended_at: float | None = None
    untimed: bool = False  # it began or ended while no recorder was there
    first_stamp: int | None = None
    last_stamp: int | None = None
    logged_seconds: float | None = None

    model: ModelInfo = field(default_factory=ModelInfo)
    loading: Loading = field(default_factory=Loading)
    memory: MemoryUse = field(default_factory=MemoryUse)
    forecaster: Forecaster = field(default_factory=Forecaster)

    work_announced: bool = False
    working: bool = False
    done: int | None = None
    total: int | None = None
    unit: str | None = None
    chunk_size: int | None = None
    per_pass: int = 1
    pass_seconds: float | None = None
    pace: Rate = field(default_factory=Rate)
    moved_at: float | None = None
    cpu: Rate = field(default_factory=Rate)
    stopped_at: float | None = None

    curve: Curve = field(default_factory=Curve)
    result: Result = field(default_factory=Result)
    imatrix_path: str | None = None
    claimed_chunks: int | None = None
    saved: ImatrixRead | None = None
    experts_seen: list[float] = field(default_factory=list)
    quantizing: Quantizing = field(default_factory=Quantizing)
    address: str | None = None
    prompt_rate: float | None = None
    generation_rate: float | None = None
    rates: list[float] = field(default_factory=list)

    ready: bool = False
    was_ready: bool = False
    shut_down: bool = False
    finished: Evidence | None = None
    failures: list[Seen] = field(default_factory=list)
    deaths: list[tuple[Death, Evidence]] = field(default_factory=list)
    status: tuple[int, Evidence] | None = None
    notes: dict[str, Evidence] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)
    alert_count: int = 0

    @property
    def alive(self) -> bool:
        return self.process is not None and self.exit is None

    @property
    def is_job(self) -> bool:
        """False for a command in which no model job was found."""
        return self.engine is not None or self.loading.began or self.model.path is not None

    @property
    def invocation(self) -> Invocation | None:
        if self.process is None:
            return None
        return _identified(self.process.command, tuple(self.process.environment.items()))

    @property
    def phase(self) -> str:
        if self.ready:
            return "serving"
        if self.working:
            return "computing"
        return "loading" if self.loading.began else "starting"

    def mark(self, marker: str) -> None:
        if marker not in self.markers:
            self.markers.append(marker)

    def alert(self, t: float | None, kind: str, text: str) -> None:
        """Does nothing while an alert of this kind stands."""
        if not any(alert.kind == kind and alert.active for alert in self.alerts):
            self.alerts = [*self.alerts[1 - _MOST_ALERTS :], Alert(t, kind, text)]
            self.alert_count += 1

    def calm(self, kind: str) -> None:
        for index, alert in enumerate(self.alerts):
            if alert.active and alert.kind == kind:
                self.alerts[index] = alert._replace(active=False)

    def share_log(self) -> None:
        """Whose line is whose cannot be told, so no figure is taken from the log."""
        self.mixed, self.curve, self.result = True, Curve(), Result()
        self.done = self.total = self.pass_seconds = None

    def new_load(self) -> None:
        self.loading, self.forecaster = Loading(), Forecaster()
        self.calm("will_not_fit")


@lru_cache(maxsize=16)
def _identified(command: tuple[str, ...], environment: tuple[tuple[str, str], ...]) -> Invocation:
    return identify(command, dict(environment))

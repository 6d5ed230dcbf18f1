"""A run at one moment: all that a screen or a report may show. None means unknown."""

from collections.abc import Sequence
from typing import NamedTuple

LIVE_OUTCOMES = ("running", "ready")


class Pool(NamedTuple):
    """One kind of memory. `run`, `others`, `cache` and `free` add up to `total`; an unknown `run` is in `others`."""

    name: str
    total: int | None = None
    run: int | None = None
    others: int | None = None
    cache: int = 0
    free: int | None = None
    available: int | None = None
    peak: int | None = None
    unified: bool = False
    limit: int | None = None
    utilization: int | None = None
    watts: int | None = None
    celsius: int | None = None


class Memory(NamedTuple):
    host: Pool | None = None
    gpus: tuple[Pool, ...] = ()
    estimated: bool = False  # from a table in the log that names no unit
    from_log: bool = False
    swap_total: int = 0
    swap_used: int = 0
    swap_rate: float | None = None
    pressure: float | None = None
    min_available: int | None = None
    headroom: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()  # the run's, over time
    guard: int | None = None


class Load(NamedTuple):
    done: int | None = None
    total: int | None = None
    fraction: float | None = None
    source: str | None = None
    finished: bool = False
    rate: float | None = None
    eta: float | None = None
    seconds: float | None = None
    rates: tuple[float, ...] = ()
    buffers: tuple[tuple[str, str, int], ...] = ()


class ModelInfo(NamedTuple):
    name: str | None = None
    path: str | None = None
    size: int | None = None
    parameters: int | None = None
    layers_offloaded: int | None = None
    layers_total: int | None = None


class Pace(NamedTuple):
    done: int | None = None
    total: int | None = None
    unit: str | None = None
    fraction: float | None = None
    eta: float | None = None
    seconds_each: float | None = None


class Point(NamedTuple):
    """`own` is the PPL of the last `window` chunks alone."""

    chunk: int
    running: float | None
    own: float | None = None
    window: int = 1
    kld: float | None = None
    same_top: float | None = None


class Band(NamedTuple):
    """Neighbouring points, as one: the last of them, and the range of their own values."""

    last: Point
    low: float | None
    high: float | None


class Perplexity(NamedTuple):
    """`store` keeps growing after the snapshot is taken: only its first `length` points belong to it."""

    store: Sequence[Point] = ()
    length: int = 0
    bands: tuple[Band, ...] = ()
    outliers: tuple[Point, ...] = ()
    first_nan: int | None = None
    final: float | None = None
    error: float | None = None
    kld: float | None = None
    same_top: float | None = None
    chunk_size: int | None = None
    text_id: str | None = None

    @property
    def points(self) -> Sequence[Point]:
        return self.store[: self.length]

    @property
    def last(self) -> Point | None:
        return self.store[self.length - 1] if self.length else None


class Imatrix(NamedTuple):
    path: str | None = None
    saved: int | None = None
    complete: float | None = None
    unsaved: int | None = None  # chunks of this run that a stop now would lose
    resume_command: str | None = None
    experts_seen: tuple[float, ...] = ()  # at each save
    thinnest: tuple[tuple[str, float], ...] = ()


class Quantize(NamedTuple):
    target: str | None = None
    read: int | None = None
    written: int | None = None
    bits_per_weight: float | None = None
    fallbacks: int | None = None


class Throughput(NamedTuple):
    address: str | None = None
    prompt: float | None = None
    generation: float | None = None
    history: tuple[float, ...] = ()


class Forecast(NamedTuple):
    pool: str | None = None
    fits: bool | None = None
    needed: int | None = None
    available: int | None = None
    seconds_left: float | None = None
    includes_context: bool = False
    text: str | None = None
    gpu: int | None = None  # which card `pool` is, since several may have its name

    @property
    def refusal(self) -> str:
        return f"it will not fit in {self.pool}: {self.text}"


class Alert(NamedTuple):
    seconds: float | None
    kind: str
    text: str
    active: bool = True


class Evidence(NamedTuple):
    """A measurement, or a log line with its `offset`."""

    text: str
    offset: int | None = None


class Verdict(NamedTuple):
    outcome: str
    summary: str
    cause: str | None = None
    certainty: str | None = None
    evidence: tuple[Evidence, ...] = ()
    advice: tuple[str, ...] = ()
    exit_code: int | None = None
    signal: str | None = None
    stopped_by: str | None = None


class Job(NamedTuple):
    """One step of a run."""

    verdict: Verdict
    program: str | None = None
    pid: int | None = None
    seconds: float | None = None
    engine: str | None = None
    task: str | None = None
    phase: str = "starting"
    model: ModelInfo = ModelInfo()
    load: Load = Load()
    memory: Memory = Memory()
    progress: Pace = Pace()
    ppl: Perplexity = Perplexity()
    imatrix: Imatrix = Imatrix()
    quantize: Quantize = Quantize()
    throughput: Throughput = Throughput()
    forecast: Forecast = Forecast()
    alerts: tuple[Alert, ...] = ()
    warnings: tuple[str, ...] = ()


class RunInfo(NamedTuple):
    id: str
    name: str
    command: tuple[str, ...]
    started: float
    recorder_pid: int | None = None
    label: str | None = None


class Snapshot(NamedTuple):
    """`job` is the current step, with the whole run's time, alerts and verdict."""

    job: Job
    run: RunInfo | None = None
    step: int = 1
    step_count: int = 0
    live: bool = False
    stopping: str | None = None
    unmeasured: tuple[tuple[str, str], ...] = ()
    gaps: tuple[str, ...] = ()
    truncations: tuple[str, ...] = ()  # what a limit, or the end of the record, cut off

    def why_missing(self, figure: str) -> str | None:
        return dict(self.unmeasured).get(figure)

"""What the recorder learns outside the log. Each is a line of samples.jsonl: add fields and kinds, change none."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Host:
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


@dataclass(frozen=True)
class Usage:
    """The run's processes together. `own` cannot be dropped under pressure; `mapped` can."""

    own: int
    mapped: int = 0
    swapped: int = 0
    state: str = "S"
    cpu: float = 0.0
    peak: int = 0  # the kernel's own high-water mark of the model process, which no sampling can miss


@dataclass(frozen=True)
class Gpu:
    """`unified` memory is the machine's RAM. `limit` is how much of that the GPU may take."""

    name: str
    total: int | None = None
    used: int | None = None
    run: int | None = None
    unified: bool = False
    limit: int | None = None
    utilization: int | None = None
    watts: int | None = None
    celsius: int | None = None


@dataclass(frozen=True)
class Finding:
    """Something that `check` saw. It has a `cause` where the job is going to fail."""

    text: str
    cause: str | None = None


@dataclass(frozen=True)
class Tick:
    """Only the log has grown."""


@dataclass(frozen=True)
class MemoryRead:
    host: Host
    usage: Usage | None = None
    gpus: tuple[Gpu, ...] = ()


@dataclass(frozen=True)
class RecorderStarted:
    pid: int
    took_over: bool = False


@dataclass(frozen=True)
class ProcessStarted:
    """A model process. `birth` tells it from a later process with the same pid."""

    pid: int
    birth: float
    began: float
    command: tuple[str, ...]
    folder: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    wrappers: tuple[int, ...] = ()
    timeout: float | None = None


@dataclass(frozen=True)
class ProcessExited:
    """With neither `code` nor `signal`, nothing told how it ended."""

    pid: int
    code: int | None = None
    signal: str | None = None
    oom_counted: bool | None = None  # whether the kernel's count of OOM kills rose as it died
    kernel_line: str | None = None
    kernel_log_read: bool = False
    available: int | None = None  # just after it had gone


@dataclass(frozen=True)
class HelperKilled:
    """The kernel's log names another of the run's processes, such as a server's worker, as an OOM victim."""

    line: str


@dataclass(frozen=True)
class HeaderRead:
    pid: int
    path: str
    size: int
    name: str | None = None
    parameters: int | None = None
    repackable: int = 0


@dataclass(frozen=True)
class InputsRead:
    pid: int
    findings: tuple[Finding, ...] = ()
    text_id: str | None = None
    inherited_chunks: float | None = 0.0


@dataclass(frozen=True)
class LoadRead:
    """`number` counts the loads of one process, since a server loads again and again."""

    pid: int
    done: int
    total: int
    source: str
    finished: bool = False
    number: int = 0


@dataclass(frozen=True)
class ImatrixRead:
    pid: int
    path: str
    claimed: int
    complete: float
    chunk_size: int | None = None
    experts_seen: float | None = None
    thinnest: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class OutputChecked:
    pid: int
    path: str
    problem: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class Unmeasured:
    """Why `figure` (share, load, log or gpu) is missing. An empty `why` takes that back."""

    figure: str
    why: str


@dataclass(frozen=True)
class GuardArmed:
    floor: int
    problem: str | None = None


@dataclass(frozen=True)
class StopAsked:
    """`signal` is None while the stop waits for the next save. With a `problem`, no signal could be sent."""

    by: str
    signal: str | None
    available: int | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Trouble:
    """A fault in the recording itself. It may raise an `alert`, and is a `gap` where something went unrecorded."""

    alert: str
    text: str
    gap: bool = False


@dataclass(frozen=True)
class LogSkipped:
    """The log was not read from where the last sample left it up to this sample's length."""


@dataclass(frozen=True)
class Ended:
    """`how` is finished, detached or machine_down. The status is the command's; `direct` if that is no wrapper."""

    how: str = "finished"
    code: int | None = None
    signal: str | None = None
    direct: bool = False


Fact = (
    Tick | MemoryRead | RecorderStarted | ProcessStarted | ProcessExited | HeaderRead | InputsRead | LoadRead
    | ImatrixRead | OutputChecked | Unmeasured | GuardArmed | StopAsked | Trouble | LogSkipped | Ended
    | HelperKilled
)  # fmt: skip

KINDS: dict[str, type[Fact]] = {
    "tick": Tick,
    "memory": MemoryRead,
    "recorder": RecorderStarted,
    "process": ProcessStarted,
    "exit": ProcessExited,
    "helper_killed": HelperKilled,
    "header": HeaderRead,
    "inputs": InputsRead,
    "load": LoadRead,
    "imatrix": ImatrixRead,
    "output": OutputChecked,
    "unmeasured": Unmeasured,
    "guard": GuardArmed,
    "stop": StopAsked,
    "trouble": Trouble,
    "skip": LogSkipped,
    "end": Ended,
}


@dataclass(frozen=True)
class Sample:
    """A fact, the seconds since the job started, and how much of the log there was by then."""

    t: float
    log: int
    fact: Fact


@dataclass(frozen=True)
class Run:
    """run.json. `origin` is the job's start on the clock that counts from boot; `birth` is as in ProcessStarted."""

    format: int
    id: str
    name: str | None
    command: tuple[str, ...]
    started: float
    pid: int | None = None
    birth: float | None = None
    folder: str | None = None
    machine: str | None = None
    boot: str | None = None
    origin: float = 0.0
    attached: bool = False
    log_source: str | None = None
    max_log: int = 2**30
    label: str | None = None

"""What a log can say. Named tuples, since a big log makes hundreds of thousands of them."""

from typing import NamedTuple


class Began(NamedTuple):
    """A line that a program prints once, near its start. Seen again, it means another job or another load."""

    marker: str
    load: bool = False


class Mark(NamedTuple):
    """A moment with no figure: one of the constants below."""

    what: str


SERVING = Mark("serving")  # this is a server, though not ready yet
LOADING = Mark("loading")
DRY_LOAD_ENDED = Mark("dry_load_ended")
LOADED = Mark("loaded")
QUOTING = Mark("quoting")  # a chat template or generated text follows
RECOVERED = Mark("recovered")
FINISHED = Mark("finished")
SHUTDOWN = Mark("shutdown")


class Model(NamedTuple):
    path: str | None = None
    name: str | None = None
    size: int | None = None
    parameters: int | None = None


class Layers(NamedTuple):
    offloaded: int
    total: int


class Buffer(NamedTuple):
    device: str
    kind: str
    size: int


class Device(NamedTuple):
    name: str
    unified: bool = False
    total: int | None = None
    number: int = 0


class LoadCounter(NamedTuple):
    done: int | None = None
    total: int | None = None
    fraction: float | None = None
    repacked: int | None = None


class Dots(NamedTuple):
    dots: int


class WorkBegan(NamedTuple):
    total: int | None = None
    unit: str | None = None
    chunk_size: int | None = None
    per_pass: int = 1


class PassTime(NamedTuple):
    seconds: float


class Chunk(NamedTuple):
    """`ppl` is the running value, and None where it is NaN or infinite."""

    number: int
    ppl: float | None
    total: int | None = None
    kld: float | None = None
    same_top: float | None = None


class OffsetRow(NamedTuple):
    """A PPL row that is numbered by token offset."""

    offset: int
    ppl: float | None


class Progress(NamedTuple):
    done: int
    total: int | None
    unit: str


class Result(NamedTuple):
    ppl: float | None = None
    error: float | None = None
    kld: float | None = None
    same_top: float | None = None


class Saved(NamedTuple):
    chunks: int | None
    path: str


class Tensor(NamedTuple):
    number: int
    total: int
    weights: int


class TensorSize(NamedTuple):
    before: int
    after: int


class Quantized(NamedTuple):
    """What quantize says of the whole job. `fell_back` is one more tensor, `fallbacks` the final count."""

    target: str | None = None
    size: int | None = None
    fell_back: bool = False
    fallbacks: int | None = None
    output: str | None = None


class Speed(NamedTuple):
    prompt: float | None = None
    generation: float | None = None


class Ready(NamedTuple):
    address: str | None = None


class Timings(NamedTuple):
    """The closing summary of times, which failed runs may print too."""

    seconds: float


class Failure(NamedTuple):
    """`what` continues "It failed: ...". Later progress shows that a failure was survived, unless it is `lasting`."""

    cause: str
    what: str
    advice: str | None = None
    lasting: bool = False


class Complaint(NamedTuple):
    """An error that only concerns one request to a server."""

    what: str


class Note(NamedTuple):
    """A harmless line that helps to explain a failure."""

    name: str


class Death(NamedTuple):
    """A shell or a supervisor says that a process died. `signal` is None where its word for it is not known."""

    signal: str | None
    pid: int | None = None


class Status(NamedTuple):
    """An exit status that a wrapper printed."""

    code: int


class Stamp(NamedTuple):
    second_of_day: int


class FreeTable(NamedTuple):
    total: int
    free: int
    cache: int
    available: int
    estimated: bool


Event = (
    Began | Mark | Model | Layers | Buffer | Device | LoadCounter | Dots | WorkBegan | PassTime | Chunk | OffsetRow
    | Progress | Result | Saved | Tensor | TensorSize | Quantized | Speed | Ready | Timings | Failure | Complaint
    | Note | Death | Status | Stamp | FreeTable
)  # fmt: skip


class Found(NamedTuple):
    """An event, where its line starts in the log, and what the line shows about the program that wrote it."""

    event: Event
    offset: int
    text: str
    engine: str | None = None
    task: str | None = None
    uptime: float | None = None

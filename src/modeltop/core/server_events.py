"""What a server's log can say of its requests and its models. None of it holds a prompt or an answer."""

from modeltop.core.events import Event, Mark

HOLDS_MODELS = Mark("holds_models")  # this server starts a process for each model that is asked for
GIVES_UP = Mark("gives_up")  # on its load; a router's child can then hang, and never be seen to exit


class RequestEvent(Event, frozen=True):
    """Something about the request that the server knows by this `id`."""

    id: int


class RequestBegan(RequestEvent, frozen=True):
    """The server has set to work on it. A `slot` serves one request at a time."""

    slot: int | None = None


class PromptCounted(RequestEvent, frozen=True):
    """How long its prompt is, and how much of that need not be read again."""

    tokens: int
    cached: int | None = None


class PromptRead(RequestEvent, frozen=True):
    """This much of its prompt has been read, in so many `seconds`."""

    fraction: float
    tokens: int | None = None
    seconds: float | None = None
    rate: float | None = None


class Generated(RequestEvent, frozen=True):
    """So many tokens of its answer have been written."""

    tokens: int
    rate: float | None = None


class TimingsFollow(RequestEvent, frozen=True):
    """The summary of times that comes next is its own."""


class RequestEnded(RequestEvent, frozen=True):
    """It is over, with `held` tokens in its context."""

    held: int | None = None
    is_context_full: bool = False
    seconds: float | None = None


class RequestCancelled(RequestEvent, frozen=True):
    """Its client has gone."""


class Answered(Event, frozen=True):
    """A line of an access log, for a request to a model."""

    status: int
    seconds: float | None = None


class PromptCut(Event, frozen=True):
    """A prompt was shortened to fit a context of `limit` tokens."""

    limit: int
    tokens: int | None = None


class ContextSize(Event, frozen=True):
    """The tokens that one request may hold."""

    tokens: int


class Crowd(Event, frozen=True):
    """How many requests are being served, and how many wait."""

    running: int
    waiting: int


class ModelSpawned(Event, frozen=True):
    """A process is being started for a model. It listens on a private `port`."""

    port: int
    name: str | None = None
    path: str | None = None


class ModelAsked(Event, frozen=True):
    """A request is passed on to a model's process."""

    port: int
    name: str


class ModelStopping(Event, frozen=True):
    """The server has told a model's process to end."""

    name: str


class ModelExited(Event, frozen=True):
    """A model's process has ended."""

    name: str
    status: int


class ModelsCounted(Event, frozen=True):
    """How many models the server holds, now that one more has been loaded."""

    count: int

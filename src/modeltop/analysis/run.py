"""The state of a whole run: which step each event and sample belongs to."""

import copy
from dataclasses import dataclass, field, replace

from modeltop.analysis import event_handlers, readings
from modeltop.analysis.step import Quantizing, Step
from modeltop.core import events as e
from modeltop.core import facts as f
from modeltop.core.invocation import identify
from modeltop.core.snapshot import Evidence, ModelInfo
from modeltop.core.text import file_name, one_line
from modeltop.engines import known_layouts
from modeltop.logs.scanner import Scanner

MOST_STEPS = 1000
_MOST_STEPS_OF_A_LOG = 100
_MOST_SAVES = 256
_CATCH_UP = 1.0
_STEP_OPENERS = {e.Began, e.WorkBegan, e.Chunk, e.Tensor, e.Mark, e.Failure}


@dataclass
class Analysis:
    """`recorded` is False for a bare log. `now` is None where nothing tells the time."""

    recorded: bool = False
    attached: bool = False
    scanner: Scanner = field(default_factory=Scanner)
    steps: list[Step] = field(default_factory=lambda: [Step()])
    now: float | None = None
    recorder_pid: int | None = None
    guard: f.GuardArmed | None = None
    stop: f.StopAsked | None = None
    stopped_at: float | None = None
    ended: f.Ended | None = None
    unmeasured: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    took_over_at: float | None = None

    @property
    def current(self) -> Step:
        """The newest step, unless it is over and an older one, such as a server, is still running."""
        last = self.steps[-1]
        if last.exit is not None and self.ended is None:
            return next((step for step in reversed(self.steps[-8:]) if step.alive), last)
        return last

    @property
    def _catching_up(self) -> bool:
        """What a recorder finds as it takes over happened at some time before."""
        return self.took_over_at is not None and (self.now or 0) - self.took_over_at < _CATCH_UP

    def read(self, data: bytes) -> None:
        for found in self.scanner.feed(data, known_layouts()):
            self._apply(found)

    def with_last_line(self) -> "Analysis":
        """As if the log ended here. This one is left as it is, since the log may yet grow."""
        if not (events := self.scanner.peek(known_layouts())):
            return self
        ended = copy.copy(self)
        ended.steps = [*self.steps[:-1], copy.deepcopy(self.steps[-1])]
        for found in events:
            ended._apply(found)
        return ended

    def _apply(self, found: e.Found) -> None:
        step, kind = self.steps[-1], type(found.event)
        if step.mixed and (self.current.alive or kind is not e.Began):
            return _apply_to_mixed(step, found, self.now)
        if kind in _STEP_OPENERS and _opens_step(step, found):
            before, step = step, self._open_step(found.offset)
            if before.alive:  # its process was matched to the job before, which was too brief to be seen
                step.process, step.inputs, before.process = before.process, before.inputs, None
                if not before.finished:
                    step.model, before.model, before.quantizing = before.model, ModelInfo(), Quantizing()
        elif step.exit is not None and found.task == "serve" and step.task != "serve":
            step = self.current
        event_handlers.apply(step, found, self.now)
        if self.now is not None and step.began_at is None and step.is_job:
            step.began_at, step.untimed = self.now, self._catching_up
        return None

    def _open_step(self, offset: int) -> Step:
        before = self.steps[-1]
        step = Step(before.number + 1, log_start=offset, began_at=self.now, untimed=self._catching_up)
        step.first_stamp = step.last_stamp = before.last_stamp
        before.ended_at = before.ended_at or self.now
        self.steps.append(step)
        if len(self.steps) > (MOST_STEPS if self.recorded else _MOST_STEPS_OF_A_LOG):
            # A step that failed still counts for the verdict, so one that finished goes first.
            fine = (n for n, old in enumerate(self.steps[:-2]) if old.finished and not old.failures)
            del self.steps[next(fine, 0) if self.recorded else 0]
        return step

    def take(self, sample: f.Sample) -> None:
        """The log up to `sample.log` must have been read, at `sample.t`."""
        self.now = t = sample.t
        fact = sample.fact
        if isinstance(fact, f.MemoryRead):
            if self.current.exit is None:
                readings.observe(self.current, t, fact)
        elif isinstance(fact, f.ProcessStarted):
            self._process_started(fact)
        elif isinstance(fact, f.RecorderStarted):
            self.recorder_pid, self.took_over_at = fact.pid, t if fact.took_over else None
        elif isinstance(fact, f.Unmeasured):
            self.unmeasured = {k: v for k, v in {**self.unmeasured, fact.figure: fact.why}.items() if v}
        elif isinstance(fact, f.GuardArmed):
            self.guard = fact
        elif isinstance(fact, f.StopAsked):
            self._stop_asked(fact)
        elif isinstance(fact, f.Trouble):
            self._trouble(fact)
        elif isinstance(fact, f.Ended):
            self._end(fact)
        elif isinstance(fact, f.HelperKilled):
            self.current.notes["oom_killed"] = Evidence(fact.line)
        elif not isinstance(fact, f.Tick | f.LogSkipped):
            owners = (step for step in reversed(self.steps) if step.process and step.process.pid == fact.pid)
            # An exit with no start is the command's own, where it was never known as a model program.
            unowned = self.steps[-1] if isinstance(fact, f.ProcessExited) and not self.steps[-1].process else None
            if step := next(owners, unowned):
                _process_fact(step, fact, t, self.attached)
                # Only a job that is the whole command is known to have ended with its last output.
                if fact is step.exit and self._catching_up and step.process and step.process.wrappers:
                    step.untimed = True

    def note_gap(self, text: str) -> None:
        if text not in self.gaps:
            self.gaps = [*self.gaps[-19:], text]

    def _process_started(self, fact: f.ProcessStarted) -> None:
        invocation, step = identify(fact.command, fact.environment), self.steps[-1]
        # Its first lines may have come before it was noticed. Older ones were another job's, too brief to be seen.
        other_task = step.task and invocation.task and step.task != invocation.task
        other_model = step.model.path and invocation.model and file_name(step.model.path) != file_name(invocation.model)
        older = (step.began_at or 0) < fact.began
        if step.process or (step.is_job and (older or other_task or (other_model and step.task != "serve"))):
            step = self._open_step(self.scanner.offset)
        step.process, step.began_at, step.moved_at, step.untimed = fact, fact.began, self.now, False
        step.engine, step.task = invocation.engine or step.engine, invocation.task or step.task
        if invocation.model and not step.model.path:
            step.model = step.model._replace(path=one_line(invocation.model, 1024))
        if step.task == "imatrix" and len(invocation.outputs) == 1:
            step.imatrix_path = invocation.outputs[0]
        if step.task == "quantize" and step.quantizing.target is None:
            step.quantizing.target, step.quantizing.output = invocation.quant_type, next(iter(invocation.outputs), None)
        beside = [one for one in self.steps[-64:] if one.alive and one.engine and one.task != "serve"]
        for one in beside if len(beside) > 1 else ():
            one.share_log()

    def _stop_asked(self, fact: f.StopAsked) -> None:
        if fact.problem:
            self.current.calm("error")
            self.current.alert(self.now, "error", f"the job could not be stopped: {fact.problem}")
        elif self.stop is None or self.stop.signal is None:
            self.stop, self.stopped_at = fact, self.now

    def _trouble(self, fact: f.Trouble) -> None:
        if fact.gap:
            self.note_gap(fact.text)
        if fact.alert:
            self.current.alert(self.now, fact.alert, fact.text)

    def _end(self, fact: f.Ended) -> None:
        if fact.how != "detached":
            for found in self.scanner.peek(known_layouts()):
                self._apply(found)
            self.scanner.skip_to(self.scanner.position)
        self.ended = fact


def _apply_to_mixed(step: Step, found: e.Found, now: float | None) -> None:
    """Only the failures that a job exits 0 after, since nothing else would tell of them."""
    event = found.event
    if isinstance(event, e.Chunk) and event.ppl is None:
        event = e.Failure("non_finite", "the PPL is not a number", lasting=True)
    if isinstance(event, e.Failure) and event.lasting:
        event_handlers.apply(
            step, found._replace(event=event._replace(what=f"in this job or one beside it, {event.what}")), now
        )


def _opens_step(step: Step, found: e.Found) -> bool:
    """Whether this line belongs to another job than `step`. A server's reloads do not."""
    event = found.event
    if step.mixed or not step.is_job:
        return step.mixed
    if (isinstance(event, e.Chunk) and event.number != 1) or (isinstance(event, e.Mark) and step.finished is None):
        return False  # most of a log's events
    if isinstance(event, e.Failure):  # a job that is refused prints nothing else
        refused = event.cause in ("bad_arguments", "missing_file") and found.engine is not None
        return refused and step.finished is not None and not step.quoting and not step.alive
    if step.alive:
        starts = isinstance(event, e.Began) and not event.load and step.task != "serve"
        return (
            isinstance(event, e.Began)
            and starts
            and bool(step.failures or (step.finished and event.marker in step.markers))
        )
    reloads = step.task in ("serve", "bench") and not (step.task == "bench" and step.finished)
    over = step.finished is not None and step.task != "generate"
    if isinstance(event, e.Began):
        if step.engine not in event_handlers.LIBRARIES and found.engine != step.engine:
            return step.engine == "ds4" and found.engine is not None
        if (event.load and reloads) or (step.process and not step.markers and not step.failures):
            return False
        worked = step.working and (step.task != "bench" or step.finished is not None)
        failed, again = bool(step.failures or step.deaths), event.marker in step.markers
        return worked or step.was_ready or (again and (failed or bool(step.exit)) if event.load else again or failed)
    if step.process and not step.markers and not step.work_announced:
        return False
    if isinstance(event, e.WorkBegan):
        return step.work_announced and step.task != "generate" and not (reloads or step.quoting)
    if isinstance(event, e.Chunk):
        return bool(step.curve.points)
    if isinstance(event, e.Tensor):
        return event.number == 1 and bool(step.done) and not step.quoting
    # A quiet build's first telling line may be the one that starts its work.
    return over and event == e.LOADED and found.task is not None


def _process_fact(step: Step, fact: f.Fact, t: float, attached: bool) -> None:
    if isinstance(fact, f.ProcessExited):
        step.exit, step.ended_at = fact, t
        for kind in ("stalled", "low_memory", "will_not_fit"):
            step.calm(kind)
    elif isinstance(fact, f.HeaderRead):
        known = step.model if file_name(step.model.path or fact.path) == file_name(fact.path) else ModelInfo()
        name = fact.name and one_line(fact.name, 200)
        step.model = known._replace(
            path=known.path or one_line(fact.path, 1024), name=name or known.name, size=fact.size,
            parameters=fact.parameters,
        )  # fmt: skip
        step.loading.repackable = fact.repackable
    elif isinstance(fact, f.InputsRead):
        step.inputs = fact
    elif isinstance(fact, f.LoadRead):
        _load_read(step, fact, t, attached)
    elif isinstance(fact, f.ImatrixRead):
        step.saved, step.output = replace(fact, complete=fact.complete * _chunks_a_call(step)), None
        step.imatrix_path = step.imatrix_path or one_line(fact.path, 1024)
        if fact.experts_seen is not None:
            step.experts_seen = [*step.experts_seen[1 - _MOST_SAVES :], fact.experts_seen]
        if not step.curve.points and step.total:  # with --no-ppl, saves are the only sign of progress
            step.done, step.moved_at = min(int(step.saved.complete - inherited_chunks(step)), step.total), t
            step.pace.add(t, step.done)
    elif isinstance(fact, f.OutputChecked):
        step.output = fact
        if fact.problem and step.alive:
            step.alert(t, "save_failed", f"a save failed: {one_line(fact.path)} {fact.problem}")


def inherited_chunks(step: Step) -> float:
    return (step.inputs.inherited_chunks or 0) * _chunks_a_call(step) if step.inputs else 0


def _chunks_a_call(step: Step) -> float:
    """Old builds, which print no chunk size, count micro-batches in their files."""
    invocation = step.invocation
    if step.work_announced and step.chunk_size is None and invocation and invocation.context:
        return min(invocation.micro_batch / invocation.context, 1)
    return 1


def _load_read(step: Step, fact: f.LoadRead, t: float, attached: bool) -> None:
    if step.loading.measured and step.loading.measured.number != fact.number:
        step.new_load()
        step.ready = False if step.engine == "ollama" and step.markers else step.ready
    loading = step.loading
    loading.measured = fact
    loading.begin(t)
    if attached and not fact.number:
        loading.began_at = None  # the load began before the recording did
    if fact.finished:
        loading.finish(t)

"""The state of a whole run: which step each event and sample belongs to."""

import copy

from msgspec import field

from modeltop.analysis import boundaries, event_handlers, fact_handlers, readings
from modeltop.analysis.step import Step, Timing, Transcript
from modeltop.core import events as e
from modeltop.core import facts as f
from modeltop.core.codec import State
from modeltop.core.names import Figure
from modeltop.core.snapshot import Alert, Evidence, ModelInfo
from modeltop.engines import known_layouts
from modeltop.logs.scanner import Scanner
from modeltop.tasks import task_named

MOST_STEPS = 1000
_MOST_STEPS_OF_A_LOG = 100
_MOST_GAPS = 20
_CATCH_UP = 1.0


class Analysis(State):
    """All that is known of a run, or of a bare log, which is not `recorded`. `now` is None where the time is not."""

    recorded: bool = False
    attached: bool = False
    scanner: Scanner = field(default_factory=Scanner)
    steps: list[Step] = field(default_factory=lambda: [Step()])
    now: float | None = None
    recorder_pid: int | None = None
    took_over_at: float | None = None
    guard: f.GuardArmed | None = None
    stop: f.StopAsked | None = None
    stopped_at: float | None = None
    refused_stop: Alert | None = None
    ended: f.Ended | None = None
    unmeasured: dict[Figure, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)

    @property
    def position(self) -> int:
        """How much of the log has been read."""
        return self.scanner.position

    @property
    def current(self) -> Step:
        """The newest step, unless it is over and an older one, such as a server, is still running."""
        last = self.steps[-1]
        if last.exit is not None and self.ended is None:
            return next((step for step in reversed(self.steps[-8:]) if step.alive), last)
        return last

    @property
    def live_processes(self) -> list[f.ProcessStarted]:
        """The model processes that were not seen to end."""
        return [step.process for step in self.steps if step.process and step.alive]

    def step_of(self, pid: int) -> Step | None:
        """The newest step of this process."""
        return next((step for step in reversed(self.steps) if step.process and step.process.pid == pid), None)

    def note_gap(self, text: str) -> None:
        """Notes that something went unrecorded."""
        if text not in self.gaps:
            self.gaps = [*self.gaps[1 - _MOST_GAPS :], text]

    def read(self, data: bytes) -> None:
        """Takes in the next bytes of the log."""
        for found in self.scanner.feed(data, known_layouts()):
            self._apply(found)

    def skip_to(self, position: int) -> None:
        """Goes on from there, without reading what lies between."""
        self.scanner.skip_to(position)

    def lose_until(self, position: int, why: str) -> None:
        """The log up to there is gone for good. Any step that it may have told of cannot be called a success."""
        self.note_gap(why)
        for step in self.steps:
            if step.alive or step is self.steps[-1]:
                step.transcript.has_hole = True
        self.skip_to(position)

    def with_last_line(self) -> "Analysis":
        """As if the log ended here. This one is left as it is, since the log may yet grow."""
        if not (events := self.scanner.peek(known_layouts())):
            return self
        ended = copy.copy(self)
        ended.steps = [*self.steps[:-1], copy.deepcopy(self.steps[-1])]
        for found in events:
            ended._apply(found)
        return ended

    def take(self, sample: f.Sample) -> None:
        """Takes in a fact. The log up to `sample.log` must have been read, at `sample.t`."""
        self.now = now = sample.t
        match fact := sample.fact:
            case f.MemoryRead() if self.current.exit is None:
                readings.observe(self.current, now, fact)
            case f.ProcessStarted():
                self._process_started(fact)
            case f.ProcessFact():
                self._process_fact(fact, now)
            case f.RecorderStarted():
                self.recorder_pid, self.took_over_at = fact.pid, now if fact.took_over else None
            case f.Unmeasured(figure, ""):
                self.unmeasured.pop(figure, None)
            case f.Unmeasured(figure, why):
                self.unmeasured[figure] = why
            case f.GuardArmed():
                self.guard = fact
            case f.StopAsked():
                self._stop_asked(fact)
            case f.Trouble():
                self._trouble(fact)
            case f.HelperKilled(line):
                self.current.signs.clues["oom_killed"] = Evidence(line)
            case f.Ended():
                self._end(fact)

    @property
    def _catching_up(self) -> bool:
        """What a recorder finds as it takes over happened at some time before."""
        return self.took_over_at is not None and (self.now or 0) - self.took_over_at < _CATCH_UP

    def _apply(self, found: e.Found) -> None:
        step = self.steps[-1]
        if step.transcript.shared:
            if self.current.alive or not isinstance(found.event, e.Began | e.ModelOpened):
                return _apply_to_shared(step, found, self.now)
            step = self._open_step(found.offset)
        elif boundaries.is_another_jobs_line(step, found):
            before, step = step, self._open_step(found.offset)
            if before.alive:
                _hand_over_process(before, step)
        elif step.exit is not None and task_named(found.task).serves and not step.task.serves:
            step = self.current
        event_handlers.apply(step, found, self.now)
        if self.now is not None and step.timing.began_at is None and step.is_job:
            step.timing.began_at, step.timing.unwatched = self.now, self._catching_up
        return None

    def _open_step(self, offset: int) -> Step:
        before = self.steps[-1]
        stamp = before.timing.last_stamp
        timing = Timing(began_at=self.now, unwatched=self._catching_up, first_stamp=stamp, last_stamp=stamp)
        step = Step(before.number + 1, transcript=Transcript(start=offset), timing=timing)
        before.timing.ended_at = before.timing.ended_at or self.now
        self.steps.append(step)
        if len(self.steps) > (MOST_STEPS if self.recorded else _MOST_STEPS_OF_A_LOG):
            # A step that failed still counts for the verdict, so one that finished goes first.
            fine = (n for n, old in enumerate(self.steps[:-2]) if _went_well(old))
            del self.steps[next(fine, 0) if self.recorded else 0]
        return step

    def _process_started(self, process: f.ProcessStarted) -> None:
        step = self.steps[-1]
        if boundaries.is_another_jobs_process(step, process):
            step = self._open_step(self.scanner.offset)
        fact_handlers.adopt_process(step, process, self.now)
        beside = [one for one in self.steps[-64:] if one.alive and one.engine_name and not one.task.serves]
        if len(beside) > 1:
            for one in beside:
                one.share_output()

    def _process_fact(self, fact: f.ProcessFact, now: float) -> None:
        step = self.step_of(fact.pid)
        if step is None and isinstance(fact, f.ProcessExited) and not self.steps[-1].process:
            step = self.steps[-1]  # the command's own exit, where it was never known as a model program
        if step is None:
            return
        fact_handlers.apply(step, fact, now, self.attached)
        # Only a job that is the whole command is known to have ended with its last output.
        if fact is step.exit and self._catching_up and step.process and step.process.wrappers:
            step.timing.unwatched = True

    def _stop_asked(self, fact: f.StopAsked) -> None:
        if fact.problem:
            self.refused_stop = refusal = Alert(self.now, "error", f"the job could not be stopped: {fact.problem}")
            self.current.alerts.calm("error")
            self.current.alerts.add(self.now, refusal.kind, refusal.text)
        elif self.stop is None or self.stop.signal is None:
            self.stop, self.stopped_at = fact, self.now

    def _trouble(self, fact: f.Trouble) -> None:
        if fact.gap:
            self.note_gap(fact.text)
        if fact.alert:
            self.current.alerts.add(self.now, fact.alert, fact.text)

    def _end(self, fact: f.Ended) -> None:
        if fact.how != "detached":
            for found in self.scanner.peek(known_layouts()):
                self._apply(found)
            self.skip_to(self.position)
        self.ended = fact


def _went_well(step: Step) -> bool:
    return step.signs.finished is not None and not step.signs.failures and not step.transcript.has_hole


def _hand_over_process(before: Step, step: Step) -> None:
    """The process was matched to the job before its own, which was too brief to be seen."""
    step.process, step.inputs, before.process = before.process, before.inputs, None
    if not before.signs.finished:
        step.model, before.model = before.model, ModelInfo()
        before.task = type(before.task)()


def _apply_to_shared(step: Step, found: e.Found, now: float | None) -> None:
    """Only the failures that a job exits 0 after, since nothing else would tell of them."""
    event = found.event
    if isinstance(event, e.Chunk) and event.ppl is None:
        event = e.Failure("non_finite", "the PPL is not a number", lasting=True)
    if isinstance(event, e.Failure) and event.lasting:
        step.fail(e.Failure(event.cause, f"in this job or one beside it, {event.what}", event.advice, True), found, now)

"""A run's screen, and what its keys do."""

import time
from asyncio import TimerHandle
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from textual import events
from textual.binding import BindingType

from modeltop.core.errors import UserError
from modeltop.core.names import LIVE_OUTCOMES
from modeltop.core.units import MIB, clock, count_of
from modeltop.store import record
from modeltop.store.log_source import LogSource
from modeltop.store.record_source import RecordSource
from modeltop.store.replay import Replay
from modeltop.store.source import Source
from modeltop.tui.dashboard import Dashboard
from modeltop.tui.stop_question import Choice, Question
from modeltop.widgets import layout
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.pen import Span
from modeltop.widgets.panels.perplexity import point_at

_BUDGET = 0.03  # of reading between two looks at the keys


class Leaving(NamedTuple):
    interrupted: bool = False
    to_picker: bool = False


class RunPage(Dashboard):
    """It `owns` the job under `run`, where Ctrl-C concerns the job too."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("q", "leave"),
        ("ctrl+c", "interrupt"),
        ("escape", "back"),
        ("s", "stop"),
        ("g", "arm"),
        ("l", "log"),
        ("slash", "log('search')"),
        ("e", "log('evidence')"),
        ("v", "verdict"),
        ("question_mark,f1,h", "help"),
        ("z", "zoom"),
        *((str(number), f"zoom('{name}')") for number, name in enumerate(layout.PANELS, 1)),
        ("c", "cursor"),
        ("o", "outlier"),
        ("left", "move(-1)"),
        ("right", "move(1)"),
        ("shift+left,pageup", "move(-1, True)"),
        ("shift+right,pagedown", "move(1, True)"),
        ("home", "move(-1000000000)"),
        ("end", "move(1000000000)"),
        ("space", "pause"),
        ("plus,equals_sign", "speed(2)"),
        ("minus", "speed(0.5)"),
        ("left_square_bracket", "step(-1)"),
        ("right_square_bracket", "step(1)"),
    ]

    def __init__(
        self, source: Source, owns: bool = False, close_at_end: bool = False, from_picker: bool = False
    ) -> None:
        super().__init__(source)
        self._owns, self._close_at_end, self._from_picker = owns, close_at_end, from_picker
        self._interrupted = False
        self._was_live = self.snapshot.live
        self._announced: set[object] | None = None
        self._drawn_state: object = None
        self._drawn_at = 0.0
        self._trouble = ""
        self._next_poll: TimerHandle | None = None

    def on_mount(self) -> None:
        self._poll()

    def _poll(self) -> None:
        source = self.source
        caught_up = source.poll(_BUDGET)
        now = time.monotonic()
        state = source.revision
        ticking = self.snapshot.live or isinstance(source, Replay)
        if (state != self._drawn_state and (caught_up or now - self._drawn_at > 0.3)) or (
            ticking and now - self._drawn_at > 0.99
        ):
            self._drawn_state, self._drawn_at = state, now
            self._update(caught_up)
        if caught_up and self._close_at_end and not self.snapshot.live:
            return self.app.exit(Leaving(self._interrupted))
        return self._poll_in(self._pause() if caught_up else 0.002)

    def _pause(self) -> float:
        snapshot, step = self.snapshot, self.snapshot.step
        changing = snapshot.live and (step.phase in ("starting", "loading") or snapshot.stopping)
        if changing or isinstance(self.source, Replay):
            return 0.125
        # The recorder writes once a second, unless something is wrong.
        steady = (step.seconds or 0) > 5 and not any(alert.active for alert in step.alerts)
        return 1.0 if steady or not snapshot.live else 0.5

    def _poll_in(self, seconds: float) -> None:
        if self._next_poll:
            self._next_poll.cancel()
        self._next_poll = self.app.call_in(seconds, self._poll)

    def _update(self, announce: bool = False) -> None:
        self.snapshot = self.source.snapshot()
        self.redraw()
        if announce and not isinstance(self.source, Replay):
            self._announce()

    def _announce(self) -> None:
        step, name = self.snapshot.step, self.snapshot.run.name if self.snapshot.run else self.source.title
        news: dict[object, str] = {(alert.seconds, alert.kind): alert.text for alert in step.alerts}
        if step.verdict.outcome != "running" and self._was_live and self.source.step_number is None:
            news[step.verdict.outcome] = f"{step.verdict.outcome}. {step.verdict.summary}"
        if self._announced is None:  # what had happened before the screen opened is not news, but for a job of ours
            self._announced = set() if self._close_at_end else set(news)
        for key in [key for key in news if key not in self._announced][-2:]:
            self.app.announce(f"{name}: {news[key]}")
        self._announced |= news.keys()
        standing = next((alert.kind for alert in reversed(step.alerts) if alert.active and self.snapshot.live), None)
        state = step.phase if step.verdict.outcome == "running" else step.verdict.outcome
        self.app.show_title(f"modeltop: {name} {f'! {standing}' if standing else state}")

    @property
    def _folder(self) -> str | None:
        """The record's, where its job can be asked things."""
        source = self.source
        return source.folder if isinstance(source, RecordSource) and source.ours and self.snapshot.live else None

    @property
    def can_arm(self) -> bool:
        step = self.snapshot.step
        short = any(alert.active and alert.kind in ("will_not_fit", "low_memory") for alert in step.alerts)
        in_ram = all(step.forecast.pool != gpu.name for gpu in step.memory.gpus) or step.forecast.fits is not False
        return short and in_ram and self._folder is not None and step.memory.guard is None

    def key_help(self, width: int) -> tuple[Sequence[tuple[str, str]], Sequence[Span]]:
        source, snapshot = self.source, self.snapshot
        entries = [("q", "leave running"), ("s", "stop job")] if self._folder else [("q", "quit")]
        entries[1:1] = [("g", "guard")] * self.can_arm
        lead: list[Span] = [(f" {self._trouble} ", "bad!")] if self._trouble else []
        if isinstance(source, Replay):
            entries = [("space", "play" if source.paused or source.at_end else "pause"), *entries]
            place = f" {clock(source.position)} / {clock(source.length)} " + (
                f"x{source.speed:g} " if source.speed != 1 else ""
            )
            bar = bars.progress(self.pen, source.position / (source.length or 1), width // 8, "accent", thick=False)
            lead = [(" ‖" if source.paused else " ▶", "accent!"), (place, "text"), *(bar if width >= 80 else [])]
        if self.cursor is not None:
            entries += [("← →", "chunk"), ("o", "outlier")]
        elif not self._folder and (not snapshot.live or isinstance(source, Replay)):
            entries.append(("← →", "scrub"))
        entries += [("l", "log"), ("z", "zoom")]
        entries += [("v", "verdict")] * (snapshot.step.verdict.outcome not in LIVE_OUTCOMES)
        entries += [("c", "cursor")] * bool(snapshot.step.ppl.length) + [("/", "search")]
        entries += [("[ ]", "steps")] * (snapshot.step_count > 1)
        return [*entries, ("?", "help")], lead

    def action_leave(self) -> None:
        self.app.exit(Leaving(self._interrupted))

    def action_back(self) -> None:
        if self.zoomed or self.cursor is not None:
            self.zoomed = self.cursor = None
            self.redraw()
        elif self._from_picker:
            self.app.exit(Leaving(to_picker=True))

    def action_interrupt(self) -> None:
        if not (self._owns and self._folder):
            return self.app.exit(Leaving(interrupted=True))
        return self._ask_to_stop(Choice(("l", "q", "ctrl+c"), "leave it running", "leave"), interrupting=True)

    def action_stop(self) -> None:
        if self._folder:
            self._ask_to_stop()

    def _ask_to_stop(self, *more: Choice, interrupting: bool = False) -> None:
        step = self.snapshot.step
        choices = [Choice(("y", "s"), "stop the job now", "SIGTERM")]
        detail = ""
        if step.traits.can_stop_after_save:
            choices.append(Choice(("a",), "stop after the next save", "after_save"))
            if step.imatrix.unsaved is not None:
                detail = f"{count_of(step.imatrix.unsaved, 'chunk')} since the last save would be lost."
        if self.snapshot.stopping == "now":
            choices.append(Choice(("k",), "kill it (SIGKILL)", "SIGKILL"))

        def answered(answer: str | None) -> None:
            if answer and interrupting:
                self._interrupted = self._close_at_end = True
            if answer == "leave":
                self.action_leave()
            elif answer:
                self._ask(f"stop-{answer}")

        self.app.push_screen(Question("Stop the job?", detail, [*choices, *more]), answered)

    def _ask(self, request: str) -> None:
        try:
            if folder := self._folder:
                record.ask(folder, request)
                self._poll_in(0.1)
        except UserError as error:
            self._trouble = str(error)
            self.redraw()

    def action_arm(self) -> None:
        host = self.snapshot.step.memory.host
        if self.can_arm and host and host.total and host.available:
            # Below what is left now, or arming it would be stopping the step.
            self._ask(f"guard-{min(max(host.total * 3 // 100, 100 * MIB), host.available // 2)}")

    def action_log(self, start_with: str | None = None) -> None:
        from modeltop.tui.log_page import LogPage

        self.app.push_screen(LogPage(lambda: self.source, self.evidence, start_with))

    def action_help(self) -> None:
        from modeltop.tui.text_page import TextPage
        from modeltop.tui.texts import HELP

        self.app.push_screen(TextPage("Help", HELP))

    def action_verdict(self) -> None:
        from modeltop.tui.text_page import TextPage

        step = self.snapshot.step
        sections = [
            (step.verdict.outcome.capitalize(), [("", step.verdict.summary)]),
            ("Evidence", [("•", one.text) for one in step.verdict.evidence]),
            ("What to try", [("→", advice) for advice in step.verdict.advice]),
            ("Warnings", [("•", warning) for warning in step.warnings]),
            ("Alerts", [(clock(alert.seconds) if alert.seconds else "•", alert.text) for alert in step.alerts]),
        ]
        self.app.push_screen(TextPage("Verdict", [section for section in sections if section[1]]))

    def action_zoom(self, name: str | None = None) -> None:
        order = [None, *layout.PANELS, None]
        self.zoomed = order[order.index(self.zoomed) + 1] if name is None else None if name == self.zoomed else name
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        name = event.widget.name if event.widget else None
        if name in layout.PANELS:
            self.action_zoom(name)
        elif name in ("log", "banner"):
            self.action_log() if name == "log" else self.action_verdict()

    def action_cursor(self) -> None:
        last = self.snapshot.step.ppl.last
        self.cursor = last.chunk if last and self.cursor is None else None
        self.redraw()

    def action_outlier(self) -> None:
        if chunks := [point.chunk for point in self.snapshot.step.ppl.outliers]:
            self.cursor = chunks[(chunks.index(self.cursor) + 1) % len(chunks) if self.cursor in chunks else 0]
            self.redraw()

    def _replay(self) -> Replay | None:
        if isinstance(self.source, RecordSource | LogSource) and not self._folder:
            self.source = Replay(self.source)
            self.source.seek(self.source.length)
            self._poll_in(0.125)
        return self.source if isinstance(self.source, Replay) else None

    def action_move(self, by: int, far: bool = False) -> None:
        ppl = self.snapshot.step.ppl
        if self.cursor is None and (replay := self._replay()):
            replay.paused = True
            replay.seek(replay.position + by * (replay.length / 20 if far else 1))
            replay.poll(_BUDGET)
            self._drawn_state = None
            self._update()
        elif ppl.last:
            self.cursor = point_at(ppl, (self.cursor or ppl.last.chunk) + by * (10 if far else 1)).chunk
            self.redraw()

    def action_pause(self) -> None:
        if replay := self._replay():
            replay.paused = not replay.paused and not replay.at_end
            if replay.at_end:
                replay.seek(0)
            replay.poll(_BUDGET)
            self._update()

    def action_speed(self, factor: float) -> None:
        if isinstance(self.source, Replay):
            self.source.speed = min(max(self.source.speed * factor, 1 / 16), 4096)
            self.redraw()

    def action_step(self, by: int) -> None:
        if self.snapshot.step_count > 1 and not isinstance(self.source, Replay):
            number = max(self.snapshot.step_number + by, 1)
            self.source.step_number, self.cursor = number if number < self.snapshot.step_count else None, None
            self._update()

"""--plain: the job's own bytes on stdout, and alerts and the verdict on stderr."""

import os
import signal
import time

from modeltop.cli.shared import terminal
from modeltop.cli.shared.echo import Echo
from modeltop.cli.shared.signals import Forwarder
from modeltop.cli.shared.waiting import exit_status
from modeltop.core.errors import OWN_FAILURE, reason
from modeltop.core.names import LIVE_OUTCOMES
from modeltop.reports.as_text import verdict_text
from modeltop.store import record
from modeltop.store.record_source import RecordSource


class _Passage:
    """Copies the log to standard output, and keeps our own lines from landing in the middle of the job's."""

    def __init__(self, source: RecordSource, echo: Echo | None) -> None:
        self._source, self._echo, self.position = source, echo, 0
        self.has_failed = False
        self._in_mid_line = False
        self._told: set[object] = set()

    def copy(self) -> bool:
        """Copies what is new, and returns whether there was any."""
        start, data = self._source.log.read(self.position, 2**20)
        if start > self.position and not self._echo:
            self.tell(f"{start - self.position} bytes were dropped by --max-log before they could be printed")
        self.position = start + len(data)
        if not self.has_failed:
            self._pass_on(data)
        self._in_mid_line = not data.endswith(b"\n") if data else self._in_mid_line
        return bool(data)

    def _pass_on(self, data: bytes) -> None:
        """An echo has printed it already, so only its failure is looked for."""
        failure = self._echo.new_failure() if self._echo else _print(data)
        if failure:
            self.has_failed = True
            self.tell(f"cannot print the job's output: {failure}; `modeltop view {self._source.run.id}` has its log")

    def end_line(self) -> None:
        """Ends the line under way: the PPL stream has no newline of its own."""
        if self._in_mid_line and not os.path.samestat(os.fstat(1), os.stat(os.devnull)):
            self._in_mid_line = False
            terminal.say("", to_stderr=True)

    def tell(self, text: str) -> None:
        """Prints a line of our own."""
        self.end_line()
        terminal.note(text)

    def tell_news(self) -> None:
        """Prints the warnings and alerts that have not been printed yet."""
        step = self._source.snapshot().step
        news: dict[object, str] = {text: f"warning: {text}" for text in step.warnings}
        news |= {(alert.seconds, alert.kind): f"{alert.kind}: {alert.text}" for alert in step.alerts}
        if step.verdict.outcome in LIVE_OUTCOMES:  # or else the verdict has them
            news |= {("try", number): f"try {one.advice}" for number, one in enumerate(step.suggestions)}
        for key in [key for key in news if key not in self._told]:
            self.tell(news[key])
        self._told |= news.keys()


def _print(data: bytes) -> str | None:
    """Returns why it failed, if it did. A pipe that was closed is no failure, and raises."""
    try:
        terminal.write_all(1, data)
    except BrokenPipeError:
        raise
    except OSError as error:
        return reason(error)
    return None


def follow(folder: str, forwarder: Forwarder | None, echo: Echo | None) -> int:
    """Passes a run's output on until it ends, unless an `echo` does that already. Returns the exit status."""
    source = RecordSource(folder, revive=True)
    passage = _Passage(source, echo)
    try:
        _pass_through(source, passage)
    except BrokenPipeError:
        source.poll()
        return exit_status(source)
    passage.end_line()
    terminal.say(verdict_text(source.snapshot().step.verdict, source.board()), to_stderr=True)
    record.wait_for_recorder_to_leave(folder)
    if forwarder and signal.SIGINT in forwarder.received:
        terminal.die_by(signal.SIGINT)
    return exit_status(source) or (OWN_FAILURE if passage.has_failed else 0)


def _pass_through(source: RecordSource, passage: _Passage) -> None:
    began = polled_at = time.monotonic()
    caught_up = True
    while True:
        busy, now = passage.copy(), time.monotonic()
        young = now - began < 3
        if now - polled_at > 0.5 or (not busy and (young or not caught_up)):
            seen, polled_at = source.revision, now
            caught_up = source.poll(0.05)
            if source.revision != seen:
                passage.tell_news()
            if caught_up and (source.has_ended or not source.has_recorder) and not source.snapshot().live:
                end = source.log.size
                while passage.copy() and passage.position < end:  # at least once, for an echo's last complaint
                    pass
                return passage.tell_news()
        if caught_up and not busy:
            time.sleep(0.02 if young else 0.1)

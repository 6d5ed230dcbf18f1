"""Textual's terminal driver, less the ten wake-ups a second with which it waits for a key."""

import codecs
import contextlib
import os
import select
import signal
import termios
import threading
import time
from functools import cache
from typing import Any

from textual import constants
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

_TICK = 0.05
_LAST_REPORTS = 0.1  # mouse reports may be on their way still, and must not reach the shell


@cache
def _wake_pipe() -> tuple[int, int]:
    return os.pipe()


class _WakingEvent(threading.Event):
    def set(self) -> None:
        super().set()
        os.write(_wake_pipe()[1], b"\0")


class QuietDriver(LinuxDriver):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.exit_event, self._woken = _WakingEvent(), _wake_pipe()[0]

    def resume_application_mode(self) -> None:
        """SIGCONT may follow a SIGSTOP, which suspended nothing. Textual would then start a second input thread."""
        if self._key_thread and self._key_thread.is_alive():
            with contextlib.suppress(OSError):
                if os.tcgetpgrp(self.fileno) != os.getpgrp():  # `bg`: the terminal is not ours to change
                    return os.kill(os.getpid(), signal.SIGSTOP)
            with contextlib.suppress(termios.error):
                if not termios.tcgetattr(self.fileno)[3] & termios.ICANON:
                    return None  # no shell has taken the terminal meanwhile
            self.suspend_application_mode()
            self._must_signal_resume = True
        return super().resume_application_mode()

    def run_input_thread(self) -> None:
        parser, decoder = XTermParser(), codecs.getincrementaldecoder("utf-8")("replace")
        ticks_left = 0  # only a timeout tells a lone Escape from the start of a sequence
        while not self.exit_event.is_set():
            ready = select.select([self.fileno, self._woken], [], [], _TICK if ticks_left else None)[0]
            ticks_left = int(constants.ESCAPE_DELAY / _TICK) + 10 if ready else ticks_left - 1
            if self._woken in ready:
                os.read(self._woken, 64)
            text = decoder.decode(os.read(self.fileno, 4096)) if self.fileno in ready else ""
            for message in (*(parser.feed(text) if text else ()), *parser.tick()):
                self.process_message(message)
        time.sleep(_LAST_REPORTS)

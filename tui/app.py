"""The app that every screen runs in: themes, signals, and talking to the terminal."""

import asyncio
import contextlib
import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import Screen

from modeltop.core.text import one_line
from modeltop.tui import themes
from modeltop.tui.textual_internals import QuietDriver
from modeltop.widgets.drawing.palette import Palette
from modeltop.widgets.drawing.pen import Pen

_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


class ModeltopApp(App[Any]):
    """`ended_by` is the signal that closed it, and `failure` the fault, if either did."""

    CSS_PATH = "app.tcss"
    TITLE = "modeltop"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+z", "suspend_process", priority=True), ("t", "next_theme")]

    def __init__(self, first_screen: Callable[[], Screen[Any]], ascii_only: bool = False) -> None:
        super().__init__(driver_class=QuietDriver)
        self._first_screen = first_screen
        self.pen = Pen(ascii_only)
        self.ended_by: int | None = None
        self.failure: Exception | None = None
        self._title: str | None = None
        self._palettes: dict[str, Palette] = {}
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.theme = themes.starting_theme(self.console.color_system)

    def get_default_screen(self) -> Screen[Any]:
        return self._first_screen()

    @property
    def palette(self) -> Palette:
        if self.theme not in self._palettes:
            theme = self.current_theme
            colours = None if theme.ansi else theme.to_color_system().generate()
            self._palettes[self.theme] = Palette(colours, colours=not os.environ.get("NO_COLOR"))
        return self._palettes[self.theme]

    def action_next_theme(self) -> None:
        if not os.environ.get("NO_COLOR"):
            after = themes.CYCLE.index(self.theme) + 1 if self.theme in themes.CYCLE else 0
            self.theme = themes.CYCLE[after % len(themes.CYCLE)]
            self.screen.post_message(self.screen.Redraw())  # type: ignore[attr-defined]

    def on_mount(self) -> None:
        if self.is_headless:
            return
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh())  # after Ctrl-Z the screen is blank
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # ignored, as under nohup, it would leave Textual spinning
        threading.Thread(target=_exit_on_hang_up, daemon=True).start()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)

    def _on_signal(self, number: int) -> None:
        self.ended_by = number
        signal.alarm(3)  # in case the terminal has stopped reading
        self.exit()

    def _handle_exception(self, error: Exception) -> None:
        """The caller says what went wrong in one line, where Textual would print a traceback."""
        self.failure = error
        super()._handle_exception(error)
        self._exit_renderables.clear()

    def call_in(self, seconds: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        """Straight on the event loop: one of Textual's timers costs several times as much for each tick."""

        def guarded() -> None:
            try:
                if self.is_running and not self._exit:
                    callback()
            except Exception as error:
                self._handle_exception(error)

        return asyncio.get_running_loop().call_later(seconds, guarded)

    def _send(self, codes: str) -> None:
        if self._driver and not self.is_headless:
            self._driver.write(codes)

    def show_title(self, text: str) -> None:
        if (title := self._harmless(text)) != self._title:
            self._send(f"{_SAVE_TITLE if self._title is None else ''}\x1b]2;{title}\x07")
            self._title = title

    def announce(self, text: str) -> None:
        """The bell, and a desktop notification in the two dialects that terminals know."""
        text = self._harmless(text)
        codes = f"\x1b]9;modeltop: {text}\x07\x1b]777;notify;modeltop;{text}\x07"
        if "TMUX" in os.environ:
            codes = "\x1bPtmux;" + codes.replace("\x1b", "\x1b\x1b") + "\x1b\\"
        self._send("\a" + codes)

    def _harmless(self, text: str) -> str:
        """tmux expands # in a title that it shows, and ; parts a notification's fields."""
        return self.pen.plain(one_line(text, 200)).replace("#", "").replace(";", ",")

    def show(self) -> Any:
        """Runs the app on the terminal, and puts the title back."""
        try:
            return self.run()
        finally:
            if self._title is not None:
                with contextlib.suppress(OSError):
                    os.write(sys.stderr.fileno(), _RESTORE_TITLE.encode())


def _exit_on_hang_up() -> None:
    """SIGHUP only reaches some of a terminal's processes."""
    waiter = select.poll()
    waiter.register(0, 0)
    if any(events & select.POLLHUP for _, events in waiter.poll()):
        os._exit(128 + signal.SIGHUP)

"""Bare `modeltop`: live runs, model processes that nothing records yet, and past runs."""

import time
from collections.abc import Callable
from itertools import groupby

from rich.cells import cell_len
from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from modeltop.core.units import clock, roughly
from modeltop.store.picker_entries import Entry, Group
from modeltop.tui.keys import Key, bindings_of
from modeltop.tui.page import Page
from modeltop.widgets.drawing.ink import ACCENT, DIM, LOAD, RUN, TEXT, WORK
from modeltop.widgets.drawing.pen import Line, Span
from modeltop.widgets.header import LOGO, outcome_badge

_HEADINGS: dict[Group, Span] = {
    "live": ("Live runs", RUN.bold),
    "process": ("Model processes, not recorded", LOAD.bold),
    "past": ("Past runs", WORK.bold),
}
_NOTHING: tuple[Span, ...] = (
    ("No runs yet, and no model process is running.", TEXT),
    (" ", TEXT),
    ("modeltop run -- llama-imatrix -m MODEL.gguf -f TEXT", ACCENT),
    ("modeltop view LOG", ACCENT),
    ("modeltop demo", ACCENT),
)
_LOOK_AGAIN_AFTER = 3


class Picker(Page[None]):
    """Lists what `find` gives, under headings, and closes the app with the entry that is chosen."""

    KEYS = (
        Key("enter", "open", "enter", "open"),
        Key("enter", "attach", "enter", "attach"),
        Key("j", "down", "↑ ↓", "choose"),
        Key("k", "up"),
        Key("q,escape,ctrl+c", "app.quit", "q", "quit"),
    )
    BINDINGS = bindings_of(KEYS)
    DEFAULT_CSS = """
    Picker OptionList { max-height: 100%; text-wrap: nowrap; text-overflow: clip; }
    Picker OptionList:focus > .option-list--option-highlighted { background: transparent; text-style: none; }
    Picker OptionList > .option-list--option-hover { background: transparent; }
    """

    def __init__(self, find: Callable[[], list[Entry]], now: Callable[[], float] = time.time) -> None:
        super().__init__()
        self._find, self._now = find, now
        self._list = OptionList(classes="frame")
        self._entries = {entry.key: entry for entry in find()}
        self._chosen = next(iter(self._entries), None)
        self._shown: list[tuple[Text, str | None]] = []

    def compose(self) -> ComposeResult:
        yield self._list
        yield from super().compose()

    def on_mount(self) -> None:
        self.set_interval(_LOOK_AGAIN_AFTER, self._look_again)

    def _look_again(self) -> None:
        self._entries = {entry.key: entry for entry in self._find()}
        if self._chosen not in self._entries:
            self._chosen = next(iter(self._entries), None)
        self.redraw()

    def draw(self, width: int, height: int) -> None:
        self._list.styles.height, self._list.border_title = height, self.text(LOGO)
        rows = self._rows(width - 6)  # less the frame and a scrollbar
        if [key for _, key in rows] != [key for _, key in self._shown]:
            self._list.set_options(Option(text, id=key, disabled=key is None) for text, key in rows)
            self._list.highlighted = self._list.get_option_index(self._chosen) if self._chosen else None
        else:
            for index, ((text, _), (before, _)) in enumerate(zip(rows, self._shown, strict=True)):
                if text != before:
                    self._list.replace_option_prompt_at_index(index, text)
        self._shown = rows

    def _rows(self, width: int) -> list[tuple[Text, str | None]]:
        """Each with its entry's key, which a heading does not have."""
        rows: list[tuple[Text, str | None]] = []
        longest_name = max((cell_len(self.pen.plain(entry.name)) for entry in self._entries.values()), default=0)
        name_width = min(longest_name + 3, max(width // 3, 14), 40)
        for group, entries in groupby(self._entries.values(), key=lambda entry: entry.group):
            if rows:
                rows.append((self.text((" ", TEXT)), None))
            rows.append((self.text(_HEADINGS[group]), None))
            rows += [(self.text(*self._row(entry, name_width, width)), entry.key) for entry in entries]
        return rows or [(self.text(span), None) for span in _NOTHING]

    def _row(self, entry: Entry, name_width: int, width: int) -> Line:
        pen = self.pen
        name = (f"▶ {entry.name}", ACCENT.bold) if entry.key == self._chosen else (f"  {entry.name}", TEXT)
        state = outcome_badge(entry.outcome) if entry.outcome else (f"pid {entry.key}", DIM)
        took = clock(entry.seconds) if entry.seconds is not None else ""
        ago = f"{roughly(self._now() - entry.started)} ago" if entry.started and entry.group == "past" else ""
        left = [*pen.fit([name], name_width), (" ", TEXT), *pen.fit([state], 15), (entry.detail, DIM)]
        return pen.spread(left, [(f"{took:>8}", TEXT), (f"{ago:>13}", DIM)] if width >= 70 else [], width)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Enter attaches to a process, and opens a run."""
        if self._chosen is None:
            return action not in ("open", "attach", "down")
        is_a_process = self._entries[self._chosen].group == "process"
        return {"attach": is_a_process, "open": not is_a_process}.get(action, True)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if event.option_id in self._entries:
            self._chosen = event.option_id
            self.redraw()
            if self._chosen == next(iter(self._entries)):
                self._list.scroll_home()  # to show its heading too

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if event.option_id in self._entries:
            self.app.exit(self._entries[event.option_id])

    def action_down(self) -> None:
        self._list.action_cursor_down()

    def action_up(self) -> None:
        self._list.action_cursor_up()

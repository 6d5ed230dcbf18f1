"""Bare `modeltop`: live runs, model processes that nothing records yet, and past runs."""

import time
from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.binding import BindingType

from modeltop.core.units import clock, roughly
from modeltop.store.picker_entries import Entry
from modeltop.tui.page import Page
from modeltop.widgets.banner import keys, outcome_badge
from modeltop.widgets.drawing.pen import Line

_GROUPS = {
    "live": ("Live runs", "run!"),
    "process": ("Model processes, not recorded", "load!"),
    "past": ("Past runs", "work!"),
}
_NOTHING = (
    "No runs yet, and no model process is running.",
    "",
    "modeltop run -- llama-imatrix -m MODEL.gguf -f TEXT",
    "modeltop view LOG",
    "modeltop demo",
)


class Picker(Page[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("q,escape,ctrl+c", "app.quit"),
        ("down,j", "move(1)"),
        ("up,k", "move(-1)"),
        ("pagedown", "move(10)"),
        ("pageup", "move(-10)"),
        ("enter", "open"),
    ]

    def __init__(self, find: Callable[[], list[Entry]], now: Callable[[], float] = time.time) -> None:
        super().__init__()
        self._find, self._now = find, now
        self._entries, self._chosen = find(), 0
        self._entry_on_row: dict[int, int] = {}

    def on_mount(self) -> None:
        self.set_interval(3, self._look_again)

    def _look_again(self) -> None:
        chosen = self._entries[self._chosen].key if self._entries else None
        self._entries = self._find()
        self._chosen = next((n for n, entry in enumerate(self._entries) if entry.key == chosen), 0)
        self.redraw()

    def _row(self, entry: Entry, chosen: bool, width: int) -> Line:
        pen, name_width = self.pen, min(max(width // 3, 14), 40)
        badge = outcome_badge(entry.outcome) if entry.outcome else (f"pid {entry.key}", "dim")
        took = clock(entry.seconds) if entry.seconds is not None else ""
        ago = f"{roughly(self._now() - entry.started)} ago" if entry.started and entry.group == "past" else ""
        name = pen.fit(
            [("▶ " if chosen else "  ", "accent!"), (entry.name, "accent!" if chosen else "text")], name_width
        )
        left = [*name, (" ", "text"), *pen.fit([badge], 15), (entry.detail, "dim")]
        return pen.spread(left, [(f"{took:>8}", "text"), (f"{ago:>13}", "dim")] if width >= 70 else [], width)

    def draw(self, width: int, height: int) -> None:
        pen, rows = self.pen, list[tuple[int | None, Line]]()
        for number, entry in enumerate(self._entries):
            if not number or entry.group != self._entries[number - 1].group:
                rows += [(None, [])] * bool(rows) + [(None, [_GROUPS[entry.group]])]
            rows.append((number, self._row(entry, number == self._chosen, width - 4)))
        rows = rows or [(None, [(text, "text" if not n else "accent")]) for n, text in enumerate(_NOTHING)]
        at = next((n for n, (number, _) in enumerate(rows) if number == self._chosen), 0)
        rows = rows[max(min(at - (height - 3) // 2, len(rows) - height + 3), 0) :]
        self._entry_on_row = {y: number for y, (number, _) in enumerate(rows, 1) if number is not None}
        box = pen.box([(" modeltop ", "run#")], [line for _, line in rows], width, height - 1)
        attaches = self._entries and self._entries[self._chosen].group == "process"
        self.put(
            [*box, keys(pen, [("enter", "attach" if attaches else "open"), ("↑ ↓", "choose"), ("q", "quit")], width)],
            width,
        )

    def action_move(self, by: int) -> None:
        self._chosen = max(min(self._chosen + by, len(self._entries) - 1), 0)
        self.redraw()

    def action_open(self) -> None:
        if self._entries:
            self.app.exit(self._entries[self._chosen])

    def on_click(self, event: events.Click) -> None:
        if (number := self._entry_on_row.get(event.screen_y)) is not None:
            self._chosen = number
            self.action_open()

"""The whole log: scroll, follow, search, and go to the evidence."""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual import events
from textual.binding import BindingType

from modeltop.core.units import percent, size
from modeltop.store.source import Source
from modeltop.tui.log_rows import SEARCH_BLOCK, LogRows, Row, search_block
from modeltop.tui.page import Page
from modeltop.widgets.banner import keys
from modeltop.widgets.drawing.pen import Line

_KEYS = (
    ("q", "back"),
    ("/", "search"),
    ("n N", "next, previous"),
    ("e", "evidence"),
    ("f", "follow"),
    ("g G", "start, end"),
)


class LogPage(Page[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("q,escape,l,ctrl+c", "dismiss"),
        ("down,j", "move(1)"),
        ("up,k", "move(-1)"),
        ("pagedown,space", "page(1)"),
        ("pageup,b", "page(-1)"),
        ("home,g", "start"),
        ("end,G,f", "follow"),
        ("n", "find(False)"),
        ("N", "find(True)"),
        ("e", "evidence"),
    ]

    def __init__(self, source: Callable[[], Source], evidence: Sequence[int], start_with: str | None = None) -> None:
        super().__init__()
        self._source, self._evidence, self._start_with = source, sorted(set(evidence)), start_with
        self._top: tuple[int, int] | None = None  # None while it follows the end
        self._shown: list[Row] = []
        self._typing: str | None = None
        self._needle, self._message = "", ""
        self._found: int | None = None

    def on_mount(self) -> None:
        self.set_interval(0.5, self.redraw)
        if self._start_with == "evidence":
            self.action_evidence()
        elif self._start_with == "search":
            self.action_type()

    def _rows(self) -> LogRows:
        source = self._source()
        return LogRows(source.log, source.log_end, self.app.size.width - 2, self.pen)

    def draw(self, width: int, height: int) -> None:
        pen, rows, end = self.pen, self._rows(), self._source().log_end
        self._shown = rows.after(*self._top, height - 2) if self._top else []
        if len(self._shown) < height - 2:
            self._shown = rows.before(end, 0, height - 2)
        where = "following" if self._top is None else percent(self._shown[-1].end / end) if self._shown and end else ""
        top = pen.spread(
            [(" Log ", "run#"), (f" {self._message}", "warn")], [(f"{size(end)} · {where} ", "dim")], width
        )
        body = [pen.fit(self._line(row), width) for row in self._shown] + [[]] * (height - 2 - len(self._shown))
        if self._typing is None:
            bottom = keys(pen, (*_KEYS[1:], _KEYS[0]), width)
        else:
            bottom = pen.fit(
                [(" /", "accent!"), (self._typing[-(width - 4) // 2 :], "figure!"), ("█", "accent")], width
            )
        self.put([top, *body, bottom], width)

    def _line(self, row: Row) -> Line:
        evidence = any(row.start <= offset < row.end for offset in self._evidence) and row.end - row.start < 2000
        role, text = "bad!" if evidence else "text", row.text.rstrip()
        parts = (
            re.split(f"({re.escape(self._needle)})", text, flags=re.I if self._needle.islower() else 0)
            if self._needle
            else [text]
        )
        return [
            ("▶" if evidence else " ", "bad!"),
            *((part, "accent#" if n % 2 else role) for n, part in enumerate(parts)),
        ]

    def action_move(self, count: int) -> None:
        if self._shown:
            first, rows = self._shown[0], self._rows()
            if count < 0:
                first = next(iter(rows.before(first.start, first.number, -count)), first)
            else:
                first = (rows.after(first.start, first.number, count + 1) or [first])[-1]
            self._top, self._found = (first.start, first.number), None
            self.redraw()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.app.size.height - 3, 1))

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def action_start(self) -> None:
        self._top, self._found = (0, 0), None
        self.redraw()

    def action_follow(self) -> None:
        self._top, self._found = None, None
        self.redraw()

    def _go_to(self, offset: int, message: str) -> None:
        rows = self._rows()
        if row := rows.row_at(offset):
            row = next(iter(rows.before(row.start, row.number, min(self.app.size.height // 4, 4) or 1)), row)
            self._top = (row.start, row.number)
        self._found, self._message = offset, message
        self.redraw()

    def action_evidence(self) -> None:
        if not self._evidence:
            self._message = "no line of the log is evidence"
            return self.redraw()
        after = [offset for offset in self._evidence if self._found is not None and offset > self._found]
        offset = (after or self._evidence)[0]
        return self._go_to(offset, f"evidence {self._evidence.index(offset) + 1} of {len(self._evidence)}")

    def action_type(self) -> None:
        self._typing = ""
        self.redraw()

    def on_key(self, event: events.Key) -> None:
        if self._typing is None:
            if event.key == "slash":  # not a binding, which would act after the keys typed right behind it
                self.action_type()
            return
        event.stop()
        event.prevent_default()
        if event.key == "enter":
            self._needle, self._typing, self._found = self._typing or self._needle, None, None
            self.action_find(backwards=self._top is None)
        elif event.key in ("escape", "ctrl+c"):
            self._typing = None
        elif event.key in ("backspace", "ctrl+u"):
            self._typing = self._typing[:-1] if event.key == "backspace" else ""
        elif event.is_printable and event.character:
            self._typing += event.character
        self.redraw()

    def on_paste(self, event: events.Paste) -> None:
        if self._typing is not None:
            self._typing += "".join(filter(str.isprintable, event.text[:500]))
            self.redraw()

    def action_find(self, backwards: bool) -> None:
        if self._needle:
            self.run_worker(self._search(self._needle, backwards), exclusive=True)

    async def _search(self, needle: str, backwards: bool) -> None:
        """A block at a time, so the keys still answer, and round from the other end."""
        end = self._source().log_end
        on_screen = end if self._top is None else self._top[0]
        start = on_screen if self._found is None else self._found + (not backwards)
        self._message = "searching…"
        for low, high in ((0, start), (start, end))[:: 1 if backwards else -1]:
            for at in range(low, high, SEARCH_BLOCK)[:: -1 if backwards else 1]:
                found = search_block(self._source().log, needle, at, min(at + SEARCH_BLOCK, high), backwards)
                if found is not None:
                    return self._go_to(found, "")
                await asyncio.sleep(0)
        self._message = "not found"
        return self.redraw()

"""A page of text that scrolls: the help, and the whole verdict."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import BindingType

from modeltop.tui.page import Page
from modeltop.widgets.banner import keys
from modeltop.widgets.drawing.pen import Line

Section = tuple[str, Sequence[tuple[str, str]]]


class TextPage(Page[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("q,escape,question_mark,v,ctrl+c", "dismiss"),
        ("down,j", "move(1)"),
        ("up,k", "move(-1)"),
        ("pagedown,space", "page(1)"),
        ("pageup", "page(-1)"),
    ]

    def __init__(self, heading: str, sections: Sequence[Section]) -> None:
        super().__init__()
        self._heading, self._sections, self._top = heading, sections, 0

    def draw(self, width: int, height: int) -> None:
        pen, rows = self.pen, list[Line]()
        for title, entries in self._sections:
            rows += [[]] * bool(rows) + pen.wrap(title, "run!", width - 4)
            indent = min(max((len(pen.plain(term)) for term, _ in entries), default=0) + 2, width // 3)
            for term, meaning in entries:
                lines = pen.wrap(meaning, "text", min(width - 4, 120) - indent)
                rows += [pen.fit([("" if n else term, "accent")], indent) + line for n, line in enumerate(lines)]
        self._top = max(min(self._top, len(rows) - height + 3), 0)
        more = "more below" if self._top + height - 3 < len(rows) else ""
        box = pen.box([(self._heading, "text!")], rows[self._top :], width, height - 1, note=more)
        self.put([*box, keys(pen, [("↑ ↓", "scroll"), ("q", "back")], width)], width)

    def action_move(self, rows: int) -> None:
        self._top += rows
        self.redraw()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.app.size.height - 4, 1))

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

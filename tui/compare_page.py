"""`compare` on a terminal."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import BindingType

from modeltop.core.snapshot import Scores
from modeltop.tui.page import Page
from modeltop.widgets.banner import keys
from modeltop.widgets.comparison import draw_comparison


class ComparePage(Page[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("q,escape,ctrl+c", "app.quit"), ("d", "toggle_scale")]

    def __init__(self, table: list[list[str]], curves: Sequence[Scores]) -> None:
        super().__init__()
        self._table, self._curves, self._relative = table, curves, False

    def draw(self, width: int, height: int) -> None:
        lines = draw_comparison(self.pen, self._table, self._curves, width, height - 1, self._relative)
        entries = [("d", "running PPL" if self._relative else "difference from the first"), ("q", "quit")]
        self.put([*lines, keys(self.pen, entries, width)], width)

    def action_toggle_scale(self) -> None:
        self._relative = not self._relative
        self.redraw()

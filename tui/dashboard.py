"""Draws a run's screen: the header, the banner, the three panels, the vitals and the log's tail.

It is redrawn every second, so it is drawn with a pen: Textual's own widgets cost several times the CPU.
"""

from modeltop.core.snapshot import Snapshot
from modeltop.store.source import Source
from modeltop.tui import tensor_cursor
from modeltop.tui.log_rows import LogRows
from modeltop.tui.page import Page
from modeltop.widgets import layout
from modeltop.widgets.banner import draw_banner
from modeltop.widgets.drawing.pen import Line
from modeltop.widgets.header import draw_header
from modeltop.widgets.layout import Part, Place
from modeltop.widgets.log_tail import draw_log_tail
from modeltop.widgets.panels import SLOTS, Slot, panels_of
from modeltop.widgets.vitals import draw_vitals, has_vitals

# Older llama.cpp builds print this for every tensor of every pass, at the level that gives load details.
_FLOOD = b"collect_imatrix["


class Dashboard(Page[None]):
    """Shows `snapshot`. One panel may be `zoomed`, and the user may point at a chunk and at a tensor."""

    PARTS = ("header", "banner", *SLOTS, "vitals", "log")

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self.snapshot: Snapshot = source.snapshot()
        self.zoomed: Slot | None = None
        self.cursor: int | None = None
        self.tensor_cursor: int | None = None
        self._last_drawn: dict[Part, object] = {}

    @property
    def can_arm(self) -> bool:
        """Whether the banner offers the guard."""
        return False

    @property
    def pointed_tensor(self) -> int | None:
        """The zoomed map has a cursor. Until it is moved, it stands on the first layer."""
        tensors = self.snapshot.step.tensors
        if self.zoomed != "load" or tensors.table is None or tensors.is_outline:
            return None
        is_moved = self.tensor_cursor is not None and self.tensor_cursor < len(tensors.table)
        return self.tensor_cursor if is_moved else tensor_cursor.first(tensors.table)

    @property
    def evidence(self) -> list[int]:
        """Where the verdict's evidence lies in the log."""
        offsets = (one.offset for one in self.snapshot.step.verdict.evidence)
        return [self.source.log.shown_offset(offset) for offset in offsets if offset is not None]

    def draw(self, width: int, height: int) -> None:
        pen, snapshot = self.pen, self.snapshot
        self.put("header", [draw_header(pen, snapshot, self.source.title, width)], width)
        banner_room = 1 if self.zoomed else layout.banner_room(width, height + 1)
        banner = draw_banner(pen, snapshot, width, banner_room, self.can_arm)
        self.put("banner", banner, width, y=1)
        top = 1 + len(banner)
        places = layout.arrange(
            width, top, max(height - top, 0), self.zoomed, layout.shares_of(snapshot.step), has_vitals(snapshot.step)
        )
        for slot, panel in panels_of(snapshot, self.cursor, self.pointed_tensor).items():
            if place := self._place_to_draw(slot, places.get(slot), panel):
                self.put(slot, panel.draw(pen, place.width, place.height), place.width, place.x, place.y)
        vitals = draw_vitals(pen, snapshot.step, width) if "vitals" in places else []
        if place := self._place_to_draw("vitals", places.get("vitals"), vitals):
            self.put("vitals", [vitals], width, y=place.y)
        evidence = self.evidence if snapshot.step.verdict.outcome == "failed" else []
        tail = (self.source.log_end, evidence, snapshot.why_missing("log"))
        if place := self._place_to_draw("log", places.get("log"), tail):
            self.put("log", self._log_tail(place, *tail), place.width, place.x, place.y)

    def _place_to_draw(self, part: Part, place: Place | None, content: object) -> Place | None:
        """The part's place, unless it already shows this there. A part that has no place is hidden."""
        wanted = (place, content, self.app.theme)
        if self._last_drawn.get(part) == wanted:
            return None
        self._last_drawn[part] = wanted
        if place is None:
            self.put(part, [], 0)
        return place

    def _log_tail(self, place: Place, end: int, evidence: list[int], why_empty: str | None) -> list[Line]:
        rows = LogRows(self.source.log, end, place.width - 4, self.pen, _FLOOD).before(end, 0, place.height)
        tail = [(row.text, row.holds_any(evidence)) for row in rows]
        return draw_log_tail(self.pen, tail, place.width, place.height, why_empty)

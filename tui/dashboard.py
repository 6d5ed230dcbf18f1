"""Draws a run's screen: header, banner, the three panels, the log's tail and the keys."""

from collections.abc import Sequence

from modeltop.core.snapshot import Snapshot
from modeltop.store.source import Source
from modeltop.tui.log_rows import LogRows
from modeltop.tui.page import Page
from modeltop.widgets import banner, layout
from modeltop.widgets.drawing.pen import Line, Span

# Older llama.cpp builds print this for every tensor of every pass, at the level that gives load details.
_FLOOD = b"collect_imatrix["


class Dashboard(Page[None]):
    PARTS = ("header", "banner", *layout.PANELS, "log", "keys")

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self.snapshot: Snapshot = source.snapshot()
        self.zoomed: str | None = None
        self.cursor: int | None = None
        self._drawn_from: dict[str, object] = {}

    @property
    def can_arm(self) -> bool:
        return False

    def key_help(self, width: int) -> tuple[Sequence[tuple[str, str]], Sequence[Span]]:
        """The keys, and what stands before them."""
        raise NotImplementedError

    @property
    def evidence(self) -> list[int]:
        offsets = (one.offset for one in self.snapshot.step.verdict.evidence)
        return [self.source.log.shown_offset(offset) for offset in offsets if offset is not None]

    def draw(self, width: int, height: int) -> None:
        pen, snapshot = self.pen, self.snapshot
        self.put([banner.header(pen, snapshot, self.source.title, width)], width, part="header")
        notice = banner.banner(
            pen, snapshot, width, 1 if self.zoomed else layout.banner_room(width, height), self.can_arm
        )
        self.put(notice, width, y=1, part="banner")
        places = layout.arrange(width, 1 + len(notice), max(height - 2 - len(notice), 0), self.zoomed)
        for name in (*layout.PANELS, "log"):
            place = places.get(name)
            shown = (
                (self.source.log_end, snapshot.step.verdict) if name == "log" else layout.PANELS[name].inputs(snapshot)
            )
            inputs = (place, shown, self.cursor, self.app.theme)
            if self._drawn_from.get(name) != inputs:
                self._drawn_from[name] = inputs
                x, y, wide, _ = place or (0, 0, 0, 0)
                self.put(self._part(name, place) if place else [], wide, x, y, name)
        entries, lead = self.key_help(width)
        self.put([banner.keys(pen, entries, width, lead)], width, y=height - 1, part="keys")

    def _part(self, name: str, place: layout.Place) -> list[Line]:
        if name != "log":
            return layout.draw_panel(self.pen, name, self.snapshot, place.width, place.height, self.cursor)
        end, failed = self.source.log_end, self.snapshot.step.verdict.outcome == "failed"
        rows = LogRows(self.source.log, end, place.width - 4, self.pen, _FLOOD).before(end, 0, place.height)
        evidence = self.evidence if failed else []
        tail = [
            (row.text, row.end - row.start < 2000 and any(row.start <= offset < row.end for offset in evidence))
            for row in rows
        ]
        return layout.draw_log_tail(self.pen, tail, place.width, place.height, self.snapshot.why_missing("log"))

"""Where each part of a run's screen goes, at any size."""

from typing import Literal, NamedTuple

from modeltop.core.snapshot import Snapshot
from modeltop.widgets.drawing.pen import Line, Pen
from modeltop.widgets.panels import SLOTS, Slot, panels_of

Part = Slot | Literal["log"]
SIDE_BY_SIDE_FROM = 80


class Place(NamedTuple):
    """A rectangle of cells."""

    x: int
    y: int
    width: int
    height: int


def banner_room(width: int, height: int) -> int:
    """The most rows that the banner may take from the panels."""
    spare = height - (17 if width >= SIDE_BY_SIDE_FROM else 24)
    if spare >= 3:
        return min(spare, max(height // 4 + 1, 7))
    return 3 if height >= 14 and width >= 60 else 1


def arrange(width: int, top: int, rows: int, zoomed: Slot | None = None) -> dict[Part, Place]:
    """Places the panels and the log in `rows` rows from `top`. A part that has no room is left out."""
    if zoomed:
        return {zoomed: Place(0, top, width, rows)}
    is_wide = width >= SIDE_BY_SIDE_FROM and rows >= 7
    places = _side_by_side(width, top, rows) if is_wide else _stacked(width, top, rows)
    bottom = max((place.y + place.height for place in places.values()), default=top)
    if bottom < top + rows:
        places["log"] = Place(0, bottom, width, top + rows - bottom)
    return places


def _side_by_side(width: int, top: int, rows: int) -> dict[Part, Place]:
    height = rows if rows < 15 else min(max(round(rows * 0.68), 12), rows - 3)
    first = min(round(width * 0.3) + 3, 30 + width // 9)
    second = min(round(width * 0.27) + 3, 24 + width // 10)
    return {
        "memory": Place(0, top, first, height),
        "load": Place(first, top, second, height),
        "work": Place(first + second, top, width - first - second, height),
    }


def _stacked(width: int, top: int, rows: int) -> dict[Part, Place]:
    places: dict[Part, Place] = {}
    used = 0
    for slot, height in zip(SLOTS, _stacked_heights(rows), strict=True):
        if used + height <= rows:
            places[slot] = Place(0, top + used, width, height)
            used += height
    return places


def _stacked_heights(rows: int) -> tuple[int, int, int]:
    if rows < 14:
        return 1, 1, 1
    if rows < 24:
        return 5, 5, rows - 10
    spare = rows - 17
    return 5 + spare * 3 // 10, 5 + spare // 10, 7 + spare * 3 // 10


def final_panels(pen: Pen, snapshot: Snapshot, width: int) -> list[Line]:
    """The three panels, as they are left in the scrollback."""
    rows = 13 if width >= SIDE_BY_SIDE_FROM else 3
    places = arrange(width, 0, rows)
    lines: list[Line] = [[] for _ in range(rows)]
    for slot, panel in panels_of(snapshot).items():
        place = places[slot]
        for y, line in enumerate(panel.draw(pen, place.width, place.height), place.y):
            lines[y] += line
    return lines

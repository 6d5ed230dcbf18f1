"""Where each part of the screen goes, at any size."""

from typing import NamedTuple

from modeltop.core.snapshot import Snapshot
from modeltop.widgets.drawing.pen import Line, Pen
from modeltop.widgets.panels import load, memory, work

PANELS = {"memory": memory, "load": load, "work": work}
SIDE_BY_SIDE_FROM = 80
_LABEL = 11


class Place(NamedTuple):
    x: int
    y: int
    width: int
    height: int


def banner_room(width: int, height: int) -> int:
    spare = height - (17 if width >= SIDE_BY_SIDE_FROM else 24)
    return min(spare, max(height // 4 + 1, 7)) if spare >= 3 else 3 if height >= 14 and width >= 60 else 1


def arrange(width: int, top: int, rows: int, zoomed: str | None = None) -> dict[str, Place]:
    """The panels and the log, in `rows` rows from `top`."""
    if zoomed:
        return {zoomed: Place(0, top, width, rows)}
    if width >= SIDE_BY_SIDE_FROM and rows >= 7:
        tall = rows if rows < 15 else min(max(round(rows * 0.68), 12), rows - 3)
        first = min(round(width * 0.3) + 3, 30 + width // 9)
        second = min(round(width * 0.27) + 3, 24 + width // 10)
        places = {
            "memory": Place(0, top, first, tall),
            "load": Place(first, top, second, tall),
            "work": Place(first + second, top, width - first - second, tall),
        }
    else:
        spare = max(rows - 17, 0)
        heights = (5 + spare * 3 // 10, 5 + spare // 10, rows - 10 if rows < 24 else 7 + spare * 3 // 10)
        heights = (5, 5, heights[2]) if 14 <= rows < 24 else heights if rows >= 14 else (1, 1, 1)
        places, tall = {}, 0
        for name, height in zip(PANELS, heights, strict=True):
            if tall + height <= rows:
                places[name] = Place(0, top + tall, width, height)
                tall += height
    if rows > tall:
        places["log"] = Place(0, top + tall, width, rows - tall)
    return places


def draw_panel(
    pen: Pen, name: str, snapshot: Snapshot, width: int, height: int, cursor: int | None = None
) -> list[Line]:
    panel = PANELS[name]
    text, role = panel.title(snapshot)
    if height < 3 or width < 16:
        label = (f" {text}".ljust(_LABEL + 1), role)
        return [pen.fit([label, *panel.brief(pen, snapshot, max(width - _LABEL - 2, 1))], width)]
    body = panel.body(pen, snapshot, width - 4, height - 2, cursor)
    return pen.box([(text, role)], body, width, height, role.replace("!", "@0"))


def draw_log_tail(pen: Pen, rows: list[tuple[str, bool]], width: int, height: int, why_empty: str | None) -> list[Line]:
    """`rows` are wrapped already, each with whether it is evidence."""
    lines = [pen.line((text.rstrip(), "bad" if evidence else "dim")) for text, evidence in rows]
    if height < 5:
        return [pen.fit([(" ", "dim"), *line], width) for line in lines[-height:]]
    lines = lines[2 - height :] or pen.wrap(why_empty or "no output yet", "faint", width - 4)
    return pen.box([("Log", "text!")], lines, width, height)


def final_panels(pen: Pen, snapshot: Snapshot, width: int) -> list[Line]:
    """The three panels, as they are left in the scrollback."""
    places = arrange(width, 0, 13 if width >= SIDE_BY_SIDE_FROM else 3)
    lines: list[Line] = [[] for _ in range(max(place.y + place.height for place in places.values()))]
    for name, place in places.items():
        for y, line in enumerate(draw_panel(pen, name, snapshot, place.width, place.height), place.y):
            lines[y] += line
    return lines

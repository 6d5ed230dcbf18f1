"""Several runs' curves on one chart, over their table."""

from collections.abc import Sequence

from rich.cells import cell_len

from modeltop.core.snapshot import Scores
from modeltop.widgets.drawing.canvas import Series
from modeltop.widgets.drawing.chart import chart
from modeltop.widgets.drawing.pen import Line, Pen
from modeltop.widgets.panels.perplexity import point_at

_ROLES = ("run", "warn", "work", "good", "bad", "load")
_MARKS = "123456789abcdefghijklmnopqrstuvwxyz"
# The order in which columns go when the pane is narrow.
_SPARE = ("time", "peak memory", "same top", "BPW", "size", "note", "KLD", "paired ΔPPL")


def _series(curves: Sequence[Scores], relative: bool) -> tuple[Series, ...]:
    base = next((curve for curve in curves if curve.length), None)
    lines, ends = [], []
    for number, curve in enumerate(curves):
        points = [(band.last.chunk, band.last.running) for band in curve.bands if band.last.running]
        if relative and base:
            pairs = ((x, y, point_at(base, x)) for x, y in points)
            points = [(x, (y / other.running - 1) * 100) for x, y, other in pairs if other.chunk == x and other.running]
        role, mark = _ROLES[number % len(_ROLES)], _MARKS[number % len(_MARKS)]
        lines.append(Series(tuple(points), role, ascii_glyph=mark))
        # Its number, so that colour is not the only way to tell a curve.
        at = len(points) * (number + 1) // (len(curves) + 1)
        ends.append(Series(tuple(points[at : at + 1]), role + "#", mark=mark))
    return (*lines, *ends)


def _table(pen: Pen, table: list[list[str]], width: int) -> list[Line]:
    columns = [[pen.plain(cell) for cell in column] for column in zip(*table, strict=True)]
    for spare in _SPARE:
        if sum(max(map(cell_len, column)) + 2 for column in columns) + 2 > width:
            columns = [column for column in columns if column[0] != pen.plain(spare)]
    rows = []
    for number in range(len(table)):
        mark = (
            (f" {_MARKS[(number - 1) % len(_MARKS)]} ", _ROLES[(number - 1) % len(_ROLES)] + "#")
            if number
            else ("   ", "dim")
        )
        line = [mark, (" ", "text")]
        for column in columns:
            gap = " " * (max(map(cell_len, column)) - cell_len(column[number]))
            text = column[number] + gap if column[0] in ("run", "note") else gap + column[number]
            line += [(text, "text" if number else "dim"), ("  ", "text")]
        rows.append(line[:-1])
    return rows


def draw_comparison(
    pen: Pen, table: list[list[str]], curves: Sequence[Scores], width: int, height: int, relative: bool
) -> list[Line]:
    rows = _table(pen, table, width - 4)
    lower = pen.box([("Runs", "text!")], rows, width, min(len(rows) + 2, height))
    if (tall := height - len(lower)) < 4:
        return lower + [[]] * tall
    end = max((curve.last.chunk for curve in curves if curve.last), default=1)
    body = chart(pen, _series(curves, relative), end, width - 4, tall - 2, log=not relative)
    title = "PPL above the first run's, in percent" if relative else "Running PPL"
    return (
        pen.box(
            [(title, "work!")],
            body or [[("None of these has a PPL stream.", "dim")]],
            width,
            tall,
            "work@0",
            "by chunk",
        )
        + lower
    )

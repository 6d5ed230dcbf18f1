"""Bars and filled histories."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from modeltop.widgets.drawing.ink import (
    FAINT,
    SHADES,
    Ink,
)
from modeltop.widgets.drawing.pen import Line, Pen, runs

# The braille dots of a column that is filled from the bottom, by its height.
_LEFT_DOTS, _RIGHT_DOTS = (0, 0x40, 0x44, 0x46, 0x47), (0, 0x80, 0xA0, 0xB0, 0xB8)
_BLOCKS = "▁▂▃▄▅▆▇"


def stacked(pen: Pen, parts: Sequence[tuple[float, str, Ink]], total: float, width: int) -> Line:
    """A bar of several parts, each (amount, glyph, ink). The first gets a cell however small it is."""
    line, reached, drawn = [], 0.0, 0
    for number, (amount, glyph, ink) in enumerate(parts):
        reached += max(amount, 0)
        fewest_cells = 1 if number == 0 and amount > 0 else 0
        end = min(max(round(reached / total * width), drawn + fewest_cells), width)
        line.append((glyph * (end - drawn), ink))
        drawn = end
    return pen.line(*line, ("·" * (width - drawn), FAINT))


def progress(pen: Pen, fraction: float, width: int, ink: Ink, thick: bool = True) -> Line:
    """A bar that brightens towards its leading end, and is only full at 100%."""
    filled = int(min(max(fraction, 0), 1) * width + 1e-9)
    glyph, rest = ("█", "·") if thick else ("━", "─")
    cells = [(glyph, ink.shaded(SHADES - 1 - (width - 1 - n) * (SHADES - 2) // width)) for n in range(filled)]
    return pen.line(*runs(cells), (rest * (width - filled), FAINT))


def area(
    pen: Pen,
    values: Sequence[float],
    top: float,
    width: int,
    height: int,
    ink: Ink,
    merge: Callable[[Sequence[float]], float] = max,
) -> list[Line]:
    """A filled chart of the whole history, stretched or squeezed to the width."""
    if not values or top <= 0 or width < 1:
        return [[] for _ in range(height)]
    count, columns = len(values), width * 2
    spans = (values[(at := n * count // columns) : max((n + 1) * count // columns, at + 1)] for n in range(columns))
    levels = [min(max(round(merge(span) / top * height * 4), 1), height * 4) for span in spans]
    return _filled(pen, tuple(zip(levels[::2], levels[1::2], strict=True)), height, ink)


@lru_cache(maxsize=8)
def _filled(pen: Pen, pairs: tuple[tuple[int, int], ...], height: int, ink: Ink) -> list[Line]:
    rows = []
    for row in reversed(range(height)):
        glyphs = {pair: _glyph(pen, *(min(max(level - row * 4, 0), 4) for level in pair)) for pair in set(pairs)}
        shade = SHADES - 1 if height == 1 else 1 + row * (SHADES - 2) // (height - 1)
        rows.append([("".join(map(glyphs.__getitem__, pairs)), ink.shaded(shade))])
    return rows


def _glyph(pen: Pen, left: int, right: int) -> str:
    if pen.ascii:
        return " ..::"[max(left, right)]
    return chr(0x2800 + _LEFT_DOTS[left] + _RIGHT_DOTS[right]) if left or right else " "


def block(share: float) -> str:
    """A cell that is filled from the bottom to this share of its height, less a gap to the row above."""
    return _BLOCKS[min(max(int(share * (len(_BLOCKS) - 1)), 0), len(_BLOCKS) - 1)]

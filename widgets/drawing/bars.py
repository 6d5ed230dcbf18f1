"""Bars and filled histories."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from modeltop.widgets.drawing.pen import Line, Pen, runs

SHADES = 12
_LEFT_DOTS, _RIGHT_DOTS = (0, 0x40, 0x44, 0x46, 0x47), (0, 0x80, 0xA0, 0xB0, 0xB8)


def stacked(pen: Pen, parts: Sequence[tuple[float, str, str]], total: float, width: int) -> Line:
    """`parts` are (amount, glyph, role). The first gets a cell however small it is, and the rest is left free."""
    line, reached, drawn = [], 0.0, 0
    for number, (amount, glyph, role) in enumerate(parts):
        reached += max(amount, 0)
        end = min(max(round(reached / total * width), drawn + (number == 0 and amount > 0)), width)
        line.append((glyph * (end - drawn), role))
        drawn = end
    return pen.line(*line, ("·" * (width - drawn), "faint"))


def progress(pen: Pen, fraction: float, width: int, role: str, thick: bool = True) -> Line:
    """It brightens towards its leading end, and is only full at 100%."""
    filled = int(min(max(fraction, 0), 1) * width + 1e-9)
    glyph, rest = ("█", "·") if thick else ("━", "─")
    cells = [(glyph, f"{role}@{SHADES - 1 - (width - 1 - n) * (SHADES - 2) // max(width, 1)}") for n in range(filled)]
    return pen.line(*runs(cells), (rest * (width - filled), "faint"))


def area(
    pen: Pen,
    values: Sequence[float],
    top: float,
    width: int,
    height: int,
    role: str,
    merge: Callable[[Sequence[float]], float] = max,
) -> list[Line]:
    """The whole history, stretched or squeezed to the width."""
    if not values or top <= 0 or width < 1:
        return [[] for _ in range(height)]
    count, columns = len(values), width * 2
    spans = (values[(at := n * count // columns) : max((n + 1) * count // columns, at + 1)] for n in range(columns))
    levels = [min(max(round(merge(span) / top * height * 4), 1), height * 4) for span in spans]
    return _filled(pen, tuple(zip(levels[::2], levels[1::2], strict=True)), height, role)


@lru_cache(maxsize=8)
def _filled(pen: Pen, pairs: tuple[tuple[int, int], ...], height: int, role: str) -> list[Line]:
    rows = []
    for row in reversed(range(height)):
        glyphs = {pair: _glyph(pen, *(min(max(level - row * 4, 0), 4) for level in pair)) for pair in set(pairs)}
        shade = SHADES - 1 if height == 1 else 1 + row * (SHADES - 2) // (height - 1)
        rows.append([("".join(map(glyphs.__getitem__, pairs)), f"{role}@{shade}")])
    return rows


def _glyph(pen: Pen, left: int, right: int) -> str:
    if pen.ascii:
        return " ..::"[max(left, right)]
    return chr(0x2800 + _LEFT_DOTS[left] + _RIGHT_DOTS[right]) if left or right else " "

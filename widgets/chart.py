"""A line chart in braille, with axes. textual-plot and plotext cost 5 to 30 times the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from modeltop.widgets.pen import Line, Pen, runs

_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
Points = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Series:
    """Joined by lines, unless it is `scattered`. With a `mark`, each point is that one glyph."""

    points: Points
    role: str
    scattered: bool = False
    mark: str | None = None
    ascii_glyph: str = "*"


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float
    log: bool

    def share(self, value: float) -> float:
        place = math.log if self.log else float
        return (place(value) - place(self.low)) / (place(self.high) - place(self.low))

    def ticks(self, most: int) -> list[float]:
        if self.log and self.high / self.low > 5:
            decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            for steps in ((1, 2, 5), (1, 3), (1,)):
                values = [step * 10.0**d for d in decades for step in steps if self.low <= step * 10.0**d <= self.high]
                if len(values) <= most:
                    break
            return values[:: -(-len(values) // most) or 1]
        step = round_up((self.high - self.low) / most)
        if math.floor(self.high / step) <= math.ceil(self.low / step):  # one label gives no scale
            step = round_up(step / 3)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= value * (1 - 1e-9))


def _scale_for(values: Sequence[float], log: bool) -> _Scale:
    low, high = min(values), max(values)
    if log:
        margin = max((high / low) ** 0.04, 1.002)
        return _Scale(low / margin, high * margin, True)
    margin = max((high - low) * 0.05, abs(high) * 0.002, 1e-6)
    return _Scale(low - margin, high + margin, False)


@lru_cache(maxsize=4)
def chart(
    pen: Pen, series: tuple[Series, ...], x_end: float, width: int, height: int, log: bool, cursor: float | None = None
) -> list[Line]:
    """Later series are drawn over earlier ones. x runs from 1 to `x_end`."""
    least, most = (1e-100, 1e100) if log else (-1e100, 1e100)
    shown = [[(x, y) for x, y in one.points if least < y < most] for one in series]
    if not any(shown) or height < 2 or width < 12:
        return []
    rows = height - 2 if height >= 7 else height - 1 if height >= 4 else height
    scale = _scale_for([y for points in shown for _, y in points], log)
    ticks = scale.ticks(max(rows // 2, 2)) or [scale.low, scale.high]
    labels = {(rows * 4 - 1 - round(scale.share(tick) * (rows * 4 - 1))) // 4: f"{tick:.5g}" for tick in ticks}
    margin = max(map(len, labels.values()))
    if (columns := width - margin - 1) < 4:
        return []

    place = math.log if log else float
    bottom, lowest, rightmost = place(scale.low), rows * 4 - 1, columns * 2 - 1
    across, up = rightmost / max(x_end - 1, 1), lowest / (place(scale.high) - bottom)

    def dot(x: float, y: float) -> tuple[int, int]:
        return min(round((x - 1) * across), rightmost) if x > 1 else 0, lowest - round((place(y) - bottom) * up)

    cells = [[(" ", "own")] * columns for _ in range(rows)]
    if cursor is not None:
        for cell_row in cells:
            cell_row[dot(cursor, scale.low)[0] // 2] = (pen.plain("┊"), "accent")
    for one, points in zip(series, shown, strict=True):
        for (column, row), bits in _plot([dot(*point) for point in points], one.scattered or bool(one.mark)).items():
            glyph = pen.plain(one.mark) if one.mark else one.ascii_glyph if pen.ascii else chr(0x2800 + bits)
            cells[row][column] = (glyph, one.role)
    lines = [
        pen.line((labels.get(n, "").rjust(margin), "dim"), ("┤" if n in labels else "│", "faint"), *runs(cells[n]))
        for n in range(rows)
    ]
    return lines + _x_axis(pen, x_end, margin, columns)[-(height - rows) :] if height > rows else lines


def _plot(dots: list[tuple[int, int]], scattered: bool) -> dict[tuple[int, int], int]:
    if not scattered:
        joined = dots[:1]
        for (x0, y0), (x1, y1) in pairwise(dots):
            if (steps := max(abs(x1 - x0), abs(y1 - y0))) < 2:
                joined.append((x1, y1))
                continue
            joined += [
                (x0 + round((x1 - x0) * n / steps), y0 + round((y1 - y0) * n / steps)) for n in range(1, steps + 1)
            ]
        dots = joined
    cells: dict[tuple[int, int], int] = {}
    for x, y in dots:
        cells[x >> 1, y >> 2] = cells.get((x >> 1, y >> 2), 0) | _DOTS[y & 3][x & 1]
    return cells


def _x_axis(pen: Pen, x_end: float, margin: int, columns: int) -> list[Line]:
    step = max(round_up(x_end / max(columns // 10, 1)), 1)
    rule, text = ["─"] * columns, [" "] * columns
    for value in (x_end, 1, *(n * step for n in range(1, int(x_end / step) + 1))):
        at, label = round((value - 1) / max(x_end - 1, 1) * (columns - 1)), f"{value:.0f}"
        start = min(max(at - len(label) // 2, 0), columns - len(label))
        if start >= 0 and not "".join(text[max(start - 2, 0) : start + len(label) + 2]).strip():
            rule[at], text[start : start + len(label)] = "┬", label
    indent = " " * margin
    return [pen.line((f"{indent}└{''.join(rule)}", "faint")), pen.line((f"{indent} {''.join(text)}", "dim"))]

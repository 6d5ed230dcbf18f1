"""A line chart in braille, with axes. textual-plot and plotext cost 5 to 30 times the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from modeltop.widgets.drawing import canvas
from modeltop.widgets.drawing.canvas import Series
from modeltop.widgets.drawing.ink import (
    DIM,
    FAINT,
)
from modeltop.widgets.drawing.pen import Line, Pen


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
    """Rounds up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= value * (1 - 1e-9))


def _scale_for(values: Sequence[float], log: bool) -> _Scale:
    low, high = min(values), max(values)
    if log:
        margin = max((high / low) ** 0.04, 1.002)
        return _Scale(low / margin, high * margin, True)
    margin = max((high - low) * 0.05, abs(high) * 0.002, 1e-6)
    return _Scale(low - margin, high + margin, False)


def chart(
    pen: Pen, series: tuple[Series, ...], x_end: float, width: int, height: int, log: bool, cursor: float | None = None
) -> list[Line]:
    """The chart's rows, or none where it has no room or nothing to show. x runs from 1 to `x_end`."""
    if height < 2 or width < 12 or not (values := canvas.extremes(series, log)):
        return []
    rows = height - 2 if height >= 7 else height - 1 if height >= 4 else height
    scale = _scale_for(values, log)
    ticks = scale.ticks(max(rows // 2, 2)) or [scale.low, scale.high]
    labels = {(rows * 4 - 1 - round(scale.share(tick) * (rows * 4 - 1))) // 4: f"{tick:.5g}" for tick in ticks}
    margin = max(map(len, labels.values()))
    if (columns := width - margin - 1) < 4:
        return []
    grid = canvas.Grid(columns, rows, x_end, scale.low, scale.high, log)
    tick, rule = pen.line(("┤", FAINT), ("│", FAINT))
    lines = [
        [(labels.get(n, "").rjust(margin), DIM), tick if n in labels else rule, *row]
        for n, row in enumerate(canvas.plot(pen, series, grid, cursor))
    ]
    return lines + _x_axis(pen, x_end, margin, columns)[-(height - rows) :] if height > rows else lines


@lru_cache(maxsize=4)
def _x_axis(pen: Pen, x_end: float, margin: int, columns: int) -> list[Line]:
    step = max(round_up(x_end / max(columns // 10, 1)), 1)
    rule, text = ["─"] * columns, [" "] * columns
    for value in (x_end, 1, *(n * step for n in range(1, int(x_end / step) + 1))):
        at, label = round((value - 1) / max(x_end - 1, 1) * (columns - 1)), f"{value:.0f}"
        start = min(max(at - len(label) // 2, 0), columns - len(label))
        if start >= 0 and not "".join(text[max(start - 2, 0) : start + len(label) + 2]).strip():
            rule[at], text[start : start + len(label)] = "┬", label
    indent = " " * margin
    return [pen.line((f"{indent}└{''.join(rule)}", FAINT)), pen.line((f"{indent} {''.join(text)}", DIM))]

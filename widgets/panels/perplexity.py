"""The work panel of an imatrix or a perplexity run."""

from itertools import chain

from modeltop.core.snapshot import Point
from modeltop.core.units import count_of, percent
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.canvas import Series
from modeltop.widgets.drawing.chart import chart
from modeltop.widgets.drawing.ink import DIM, GOOD, LOAD, SCATTER, TEXT, WARN, WORK
from modeltop.widgets.drawing.pen import Line, Pen
from modeltop.widgets.drawing.stack import Stack
from modeltop.widgets.panels.scores import Columns, ScoresPanel, own_ppl

_LEAST_FOR_SCATTER = 6  # in fewer rows the scatter would leave the curve flat


class PerplexityPanel(ScoresPanel):
    """The running PPL over each chunk's own, and what an imatrix has saved."""

    title = "Perplexity"

    def charts(self, pen: Pen, width: int, height: int) -> list[Line]:
        columns = Columns(self.scores)
        curve = Series(columns.points(columns.running), WORK.bold)
        series = (_scatter(columns), curve, *self._outlier_marks()) if height >= _LEAST_FOR_SCATTER else (curve,)
        return chart(pen, series, self.axis_end, width, height, log=True, cursor=self.cursor)

    def _outlier_marks(self) -> tuple[Series, Series]:
        outliers = [point for point in self.scores.outliers if point.own]
        high = tuple((point.chunk, point.own) for point in outliers if _is_high(point))
        low = tuple((point.chunk, point.own) for point in outliers if not _is_high(point))
        return Series(high, WARN, mark="▲"), Series(low, LOAD, mark="▼")

    def add_latest(self, pen: Pen, stack: Stack, last: Point, width: int) -> None:
        worst = next(filter(_is_high, self.scores.outliers), None)
        outlier: Line = [("▲ ", WARN), (f"{worst.own:.4g}", TEXT), (f" at {worst.chunk}", DIM)] if worst else []
        stack.add(2, *pen.flow([own_ppl(last), outlier], width))

    def footer(self, pen: Pen, width: int) -> Stack:
        stack = super().footer(pen, width)
        self._add_saves(pen, stack, width)
        if self.saves.experts_seen:
            self._add_experts(pen, stack, width)
        return stack

    def _add_saves(self, pen: Pen, stack: Stack, width: int) -> None:
        saves = self.saves
        if saves.saved is not None:
            held = saves.saved if saves.complete is None else int(saves.complete)
            saved = pen.choose(width, [("saved through chunk ", DIM), (str(held), TEXT)], [(f"saved {held}", DIM)])
            stack.add(1, pen.pair(saved, [(f"{saves.unsaved} unsaved" if saves.unsaved else "", DIM)], width))
        elif saves.unsaved and self.live:
            stack.add(3, pen.line((f"{count_of(saves.unsaved, 'chunk')}, none saved yet", DIM)))

    def _add_experts(self, pen: Pen, stack: Stack, width: int) -> None:
        seen = self.saves.experts_seen
        share = f"{int(seen[-1] * 1000) / 10:g}%"  # rounded down, so that only all of them make 100%
        change = f" +{(seen[-1] - seen[-2]) * 100:.1f}" if len(seen) > 1 else ""
        history = bars.area(pen, seen, 1, min(max(width - 26, 0), 16), 1, GOOD)[0]
        stack.add(1, pen.pair([("experts seen ", DIM), (share, TEXT), (change, GOOD)], history, width))
        for name, fraction in self.saves.thinnest[:3]:
            if fraction < 1:
                label = "  " + name.removesuffix(".weight")
                stack.add(4, pen.spread([(label, DIM)], [(percent(fraction), TEXT)], width))


def _scatter(columns: Columns) -> Series:
    """Each chunk's own PPL. Where several chunks make one band, it is their lowest and their highest."""
    points = columns.points(columns.lows)
    if columns.lows != columns.highs:
        points = tuple(chain.from_iterable(zip(points, columns.points(columns.highs), strict=True)))
    return Series(points, SCATTER, scattered=True, ascii_glyph=".")


def _is_high(outlier: Point) -> bool:
    return (outlier.own or 0) > (outlier.running or 0)

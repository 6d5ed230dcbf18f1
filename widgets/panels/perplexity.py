"""The third panel for imatrix, perplexity and KLD runs."""

import bisect
from itertools import chain

from modeltop.core.snapshot import Point, Scores, Snapshot, StepSnapshot
from modeltop.core.units import clock, count_of, percent
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.canvas import Points, Series
from modeltop.widgets.drawing.chart import chart, round_up
from modeltop.widgets.drawing.pen import Line, Pen, Span, Stack

_LEAST_CHART = 4


def point_at(ppl: Scores, chunk: int) -> Point:
    index = bisect.bisect_left(ppl.store, chunk, hi=ppl.length, key=lambda point: point.chunk)
    return ppl.store[min(index, ppl.length - 1)]


def _value(value: float | None, digits: int = 4) -> str:
    return "NaN" if value is None else f"{value:.{digits}f}" if value < 1e7 else f"{value:.3e}"


def counter(step: StepSnapshot) -> str:
    progress = step.progress
    if progress.done is None:
        return f"{progress.total} {progress.unit}" if progress.total else ""
    unit = "chunk " if progress.unit == "chunks" else ""
    after = "" if unit else f" {progress.unit}"
    return f"{unit}{progress.done}{f' / {progress.total}' if progress.total else ''}{after}"


def _headline(step: StepSnapshot) -> list[Span | None]:
    ppl = step.ppl
    if step.task == "kld" and ppl.kld is not None and ppl.first_nan is None:
        return [("mean ", "dim"), (f"{ppl.kld:.5f}", "work!")]
    if ppl.final is not None:
        return [(_value(ppl.final), "work!"), (f" ± {ppl.error:g}", "text") if ppl.error is not None else None]
    if ppl.last is None:
        return []
    return [(_value(ppl.last.running), "bad!" if ppl.last.running is None else "work!")]


def why_nothing(snapshot: Snapshot) -> str:
    step = snapshot.step
    if why := snapshot.why_missing("log"):
        return f"No PPL stream: {why}"
    if step.engine == "ds4" and step.task in ("imatrix", "perplexity"):
        return "ds4 prints no running PPL."
    if not snapshot.live or step.verdict.outcome != "running":
        return "No PPL was printed." if step.phase in ("done", "computing") else "No PPL: it ended before any work."
    if step.task is None:
        return "No PPL yet: the stream comes from llama-imatrix and llama-perplexity."
    if step.phase == "computing":
        return "No PPL is printed with these options." if step.progress.done != 0 else "Working on the first chunk."
    return "The stream starts after the load."


def _own(point: Point) -> list[Span | None]:
    label = "this chunk " if point.window == 1 else f"last {point.window} chunks "
    return [(label, "dim"), (f"{point.own:.4g}", "text")] if point.own else []


def _footer(pen: Pen, snapshot: Snapshot, width: int, cursor: int | None) -> Stack:
    step, stack = snapshot.step, Stack()
    ppl, imatrix = step.ppl, step.imatrix
    if ppl.first_nan is not None:
        stack.add(0, pen.line((f"✘ NaN since chunk {ppl.first_nan}", "bad!")))
    if cursor is not None and ppl.length:
        point = point_at(ppl, cursor)
        figures: list[list[Span | None]] = [
            [(f"┊ chunk {point.chunk}", "accent!")],
            [("running ", "dim"), (_value(point.running), "text")],
            _own(point),
        ]
        stack.add(
            0,
            *pen.flow(
                [*figures, [("KLD ", "dim"), (f"{point.kld:.5f}", "text")] if point.kld is not None else []], width
            ),
        )
    elif step.task == "kld" and ppl.last:
        same: Line = [("same top ", "dim"), (f"{ppl.same_top:.2f}%", "load!")] if ppl.same_top is not None else []
        stack.add(0, pen.pair(same, [("PPL ", "dim"), (_value(ppl.final or ppl.last.running), "text")], width))
    elif ppl.last:
        worst = next((p for p in ppl.outliers if (p.own or 0) > (p.running or 0)), None)
        odd: Line = [("▲ ", "warn"), (f"{worst.own:.4g}", "text"), (f" at {worst.chunk}", "dim")] if worst else []
        stack.add(2, *pen.flow([_own(ppl.last), odd], width)[:2])
    if imatrix.saved is not None:
        held = imatrix.saved if imatrix.complete is None else int(imatrix.complete)
        unsaved = f"{imatrix.unsaved} unsaved" if imatrix.unsaved else ""
        saved = pen.choose(width, [("saved through chunk ", "dim"), (str(held), "text")], [(f"saved {held}", "dim")])
        stack.add(1, pen.pair(saved, [(unsaved, "dim")], width))
    elif step.task == "imatrix" and imatrix.unsaved and snapshot.live:
        stack.add(3, pen.line((f"{count_of(imatrix.unsaved, 'chunk')}, none saved yet", "dim")))
    if seen := imatrix.experts_seen:
        change = f" +{(seen[-1] - seen[-2]) * 100:.1f}" if len(seen) > 1 else ""
        coverage = pen.line(("experts seen ", "dim"), (f"{int(seen[-1] * 1000) / 10:g}%", "text"), (change, "good"))
        stack.add(1, pen.pair(coverage, bars.area(pen, seen, 1, min(max(width - 26, 0), 16), 1, "good")[0], width))
        for name, share in imatrix.thinnest[:3]:
            if share < 1:
                stack.add(
                    4, pen.spread([("  " + name.removesuffix(".weight"), "dim")], [(percent(share), "text")], width)
                )
    return stack


def x_end(ppl: Scores, total: int | None) -> float:
    """The axis grows in round steps, up to the whole run."""
    reached = max(ppl.last.chunk if ppl.last else 1, 2)
    return max(min(round_up(max(reached, 10)), total or float("inf")), reached)


def _charts(pen: Pen, step: StepSnapshot, width: int, height: int, cursor: int | None) -> list[Line]:
    ppl = step.ppl
    end = x_end(ppl, step.progress.total)
    # By columns, since a loop over the bands would make a frame cost more as the run goes on.
    lasts, lows, highs = zip(*ppl.bands, strict=True)
    figures = dict(zip(Point._fields, zip(*lasts, strict=True), strict=True))

    def points(values: tuple[float | None, ...]) -> Points:
        return tuple(zip(figures["chunk"], values, strict=True))

    if step.task == "kld":
        kld, same = Series(points(figures["kld"]), "work"), Series(points(figures["same_top"]), "load")
        lower = height // 2 if height >= 2 * _LEAST_CHART else 0
        return chart(pen, (kld,), end, width, height - lower, False, cursor) + chart(
            pen, (same,), end, width, lower, False, cursor
        )
    own = points(lows) if lows == highs else tuple(chain.from_iterable(zip(points(lows), points(highs), strict=True)))
    marked = [(p.chunk, p.own, p.own > (p.running or 0)) for p in ppl.outliers if p.own]
    series = (
        Series(own, "own", scattered=True, ascii_glyph="."),
        Series(points(figures["running"]), "work!"),
        Series(tuple((x, y) for x, y, high in marked if high), "warn", mark="▲"),
        Series(tuple((x, y) for x, y, high in marked if not high), "load", mark="▼"),
    )
    # In a few rows the scatter would leave the curve flat.
    return chart(pen, series if height >= 6 else series[1:2], end, width, height, True, cursor)


def pace_rows(pen: Pen, step: StepSnapshot, width: int) -> list[Line]:
    progress = step.progress
    if progress.fraction is None:
        return []
    each = progress.seconds_each
    pace = (
        f"{each:.{3 if each >= 1 else 2}g} s each"
        if each and each >= 0.1
        else f"{1 / each:.0f} a second"
        if each
        else ""
    )
    eta = f"ETA {clock(progress.eta)}" if progress.eta is not None else ""
    words = pen.choose(
        width - 12,
        [(f" {pace} " if pace else "", "dim"), (f" {eta}" if eta else "", "text")],
        [(f" {eta}", "text")],
        [],
    )
    return [
        bars.progress(pen, progress.fraction, width - sum(len(text) for text, _ in words), "work", thick=False) + words
    ]


def body(pen: Pen, snapshot: Snapshot, width: int, height: int, cursor: int | None = None) -> list[Line]:
    step = snapshot.step
    count = counter(step)
    top = []
    if headline := _headline(step):
        room = width - len(pen.plain("".join(span[0] for span in headline if span))) - 1
        brief_count = count.removeprefix("chunk ").replace(" / ", "/")
        top = [pen.pair(headline, pen.choose(room, [(count, "text")], [(brief_count, "text")]), width)]
    elif count:
        top = [pen.line((count, "text"))]
    footer = _footer(pen, snapshot, width, cursor)
    if height >= 6 + _LEAST_CHART or not step.ppl.length:
        top += pace_rows(pen, step, width)
    if not step.ppl.length:
        why = pen.wrap(why_nothing(snapshot), "dim", width) if step.ppl.final is None else []
        return (top + [[]] * bool(top) + why + footer.within(height))[:height]
    room = height - len(top)
    bottom = footer.within(max(min(room - _LEAST_CHART, room // 3), min(footer.count(up_to_rank=0), room)))
    middle = _charts(pen, step, width, room - len(bottom), cursor)
    return top + middle + bottom if middle else top + footer.within(room)


def brief(pen: Pen, snapshot: Snapshot, width: int) -> Line:
    step = snapshot.step
    if not (headline := _headline(step)):
        return pen.line((counter(step), "text") if counter(step) else (why_nothing(snapshot), "dim"))
    count = (" " + counter(step).removeprefix("chunk ").replace(" / ", "/"), "text")
    eta = (f" ETA {clock(step.progress.eta)}" if step.progress.eta is not None else "", "dim")
    return pen.choose(width, [*headline, count, eta], [*headline, count], headline)

"""The rows that the Memory panel gives a pool of memory, be it RAM, swap or a GPU."""

import re

from modeltop.core.snapshot import Forecast, Pool
from modeltop.core.units import size, size_of
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.ink import BAD, CACHE, DIM, FAINT, FIGURE, OTHERS, RUN, TEXT, WARN
from modeltop.widgets.drawing.pen import Line, Pen

_SHORT_NAMES = {"unified memory": "Unified", "cgroup memory": "cgroup limit"}
_TO_COME = {True: RUN.shaded(3), None: WARN, False: BAD}  # by whether it fits


def short_name(pool: Pool) -> str:
    """Such as "RTX 4090"."""
    name = re.sub(r"^NVIDIA (GeForce )?", "", pool.name)
    return _SHORT_NAMES.get(name, name)


def labelled(label: str, amount: int | None) -> Line:
    """Such as "peak 1.2 GiB"."""
    return [(f"{label} ", DIM), (size(amount), TEXT)]


def heading(pen: Pen, pool: Pool, width: int, estimated: bool = False) -> Line:
    """Its name and use, with the run's share where there is room."""
    amount = ("≈ " if estimated else "") + size_of(pool.used, pool.total) if pool.total else "size unknown"
    name = short_name(pool)
    if pool.run is not None and width >= len(name) + len(amount) + 24:
        return pen.spread([(name, FIGURE), ("  this run ", DIM), (size(pool.run), TEXT)], [(amount, TEXT)], width)
    if len(name) + len(amount) >= width:
        amount = amount.replace(" / ", "/").replace("≈ ", "≈")
    return pen.spread([(name, FIGURE)], [(amount, TEXT)], width)


def bar(pen: Pen, pool: Pool, forecast: Forecast, width: int) -> Line:
    """Who holds it, and what the forecast says is still to come, with an arrow where that overflows."""
    if not pool.total or pool.others is None:
        return pen.line(("·" * width, FAINT))
    is_forecast, to_come = forecast.pool == pool.name, 0
    if is_forecast and forecast.needed and forecast.available and not forecast.includes_context:
        taken_so_far = forecast.available - (pool.available or 0)
        to_come = max(forecast.needed - taken_so_far, 0)
    parts = [
        (pool.run or 0, "█", RUN),
        (pool.others, "▓", OTHERS),
        (to_come, "▒", _TO_COME[forecast.fits]),
        (pool.cache - to_come, "░", CACHE),
    ]
    if is_forecast and forecast.fits is False:
        return bars.stacked(pen, parts, pool.total, width - 1) + pen.line(("▶", BAD.bold))
    return bars.stacked(pen, parts, pool.total, width)


def legend(pen: Pen, pool: Pool, width: int) -> list[Line]:
    """A row for each of the bar's glyphs, with its amount."""
    entries = [
        ("█ ", RUN, "this run", pool.run),
        ("▓ ", OTHERS, "others", pool.others),
        ("░ ", CACHE, "cache", pool.cache),
        ("· ", DIM, "free", pool.free),
    ]
    return [pen.spread([(glyph, ink), (name, DIM)], [(size(held), TEXT)], width) for glyph, ink, name, held in entries]


def short_legend(pen: Pen, width: int) -> Line:
    """The bar's glyphs, on one row."""
    entries = [[("█ ", RUN), ("run", DIM)], [("▓ ", OTHERS), ("others", DIM)], [("░ ", CACHE), ("cache", DIM)]]
    return pen.flow(entries, width, gap=" ")[0]


def sensors(gpu: Pool) -> list[Line]:
    """How busy, how hungry and how hot it is, as far as that is known."""
    readings = ((gpu.utilization, "%", " busy"), (gpu.watts, " W", ""), (gpu.celsius, "°C", ""))
    return [[(f"{value}{unit}", TEXT), (word, DIM)] for value, unit, word in readings if value is not None]

"""The Memory panel: a bar for each pool, the forecast, and the history of headroom."""

import re

from modeltop.core.snapshot import Forecast, Memory, Pool, Snapshot, StepSnapshot
from modeltop.core.units import MIB, percent, size, size_of
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.pen import Line, Pen, Span, Stack

_ROOMY_GPUS = 2


def title(snapshot: Snapshot) -> Span:
    return "Memory", "run!"


def inputs(snapshot: Snapshot) -> object:
    step = snapshot.step
    return (
        step.memory,
        step.forecast,
        step.load.buffers,
        step.memory.from_log and step.load.done,
        snapshot.unmeasured,
        snapshot.live,
    )


def _short_name(pool: Pool) -> str:
    name = re.sub(r"^NVIDIA (GeForce )?", "", pool.name)
    return {"unified memory": "Unified", "cgroup memory": "cgroup limit"}.get(name, name)


def _used(pool: Pool) -> int | None:
    return None if pool.others is None else pool.others + (pool.run or 0)


def _bar(pen: Pen, pool: Pool, forecast: Forecast, width: int) -> Line:
    if not pool.total or pool.others is None:
        return pen.line(("·" * width, "faint"))
    to_come = 0
    if forecast.pool == pool.name and forecast.needed and forecast.available and not forecast.includes_context:
        to_come = max(forecast.needed - (forecast.available - (pool.available or 0)), 0)
    overflows = forecast.pool == pool.name and forecast.fits is False
    role = "bad" if overflows else "warn" if forecast.fits is None else "run@3"
    parts = [
        (pool.run or 0, "█", "run"),
        (pool.others, "▓", "others"),
        (to_come, "▒", role),
        (pool.cache - to_come, "░", "cache"),
    ]
    return bars.stacked(pen, parts, pool.total, width - overflows) + pen.line(("▶", "bad!") if overflows else None)


def _heading(pen: Pen, pool: Pool, width: int, estimated: bool = False) -> Line:
    amount = ("≈ " if estimated else "") + size_of(_used(pool), pool.total) if pool.total else "size unknown"
    name = _short_name(pool)
    if pool.run is not None and width >= len(name) + len(amount) + 24:
        return pen.spread(
            [(name, "figure!"), ("  this run ", "dim"), (size(pool.run), "text")], [(amount, "text")], width
        )
    if len(name) + len(amount) >= width:
        amount = amount.replace(" / ", "/").replace("≈ ", "≈")
    return pen.spread([(name, "figure!")], [(amount, "text")], width)


def _sensors(gpu: Pool) -> list[list[Span | None]]:
    readings = ((gpu.utilization, "{}%", " busy"), (gpu.watts, "{} W", ""), (gpu.celsius, "{}°C", ""))
    return [[(form.format(value), "text"), (unit, "dim")] for value, form, unit in readings if value is not None]


def _labelled(label: str, amount: int | None) -> list[Span | None]:
    return [(f"{label} ", "dim"), (size(amount), "text")]


def _legend(pen: Pen, pool: Pool, width: int, tall: bool) -> list[Line]:
    entries = [("this run", pool.run, ("█", "run")), ("others", pool.others, ("▓", "others"))]
    entries += [("cache", pool.cache, ("░", "cache")), ("free", pool.free, ("·", "dim"))]
    if not tall:
        return pen.flow(
            [[(f"{glyph} ", role), (label.removeprefix("this "), "dim")] for label, _, (glyph, role) in entries[:3]],
            width,
            " ",
        )[:1]
    return [
        pen.spread([(f"{glyph} ", role), (label, "dim")], [(size(amount), "text")], width)
        for label, amount, (glyph, role) in entries
    ]


def _host_from_log(pen: Pen, stack: Stack, step: StepSnapshot, host: Pool, width: int) -> None:
    """A `free` table from before the job, and on unified memory what the log says was loaded on top of it."""
    stack.add(0, _heading(pen, host, width, step.memory.estimated))
    if host.others is None or not host.total:
        return stack.add(2, *pen.wrap("a log does not show its use", "dim", width))
    loaded = (step.load.done or 0) if host.unified else 0
    parts = [(host.others, "▓", "others"), (loaded, "▒", "run"), (host.cache - loaded, "░", "cache")]
    stack.add(0, bars.stacked(pen, parts, host.total, width))
    stack.add(1, pen.spread([("available", "dim")], [(size(host.available), "text")], width))
    stack.add(2, *pen.wrap("before the job, by `free`", "dim", width))
    if loaded:
        stack.add(1, pen.spread([("▒ ", "run"), ("loaded since", "dim")], [(size(loaded), "text")], width))
    return None


def _host(pen: Pen, stack: Stack, snapshot: Snapshot, host: Pool, width: int, tall: bool) -> None:
    memory, forecast = snapshot.step.memory, snapshot.step.forecast
    stack.add(0, _heading(pen, host, width), _bar(pen, host, forecast, width))
    if host.run is None:
        why = snapshot.why_missing("share") or snapshot.why_missing("gpu") or "it has no process"
        stack.add(2, *pen.wrap(f"this run's share is unknown: {why}", "dim", width, 4))
    elif tall:
        used = percent((_used(host) or 0) / (host.total or 1))
        peak = pen.choose(width - 9, _labelled("this run's peak", host.peak), _labelled("peak", host.peak))
        stack.add(3, pen.spread([(f"{used} used", "dim")], peak, width))
    else:
        stack.add(2, *pen.flow([_labelled("run", host.run), _labelled("peak", host.peak)], width))
    stack.add(4, *_legend(pen, host, width, tall))
    if memory.swap_total:
        swap = Pool("Swap", memory.swap_total, None, memory.swap_used)
        stack.add(5, _heading(pen, swap, width), _bar(pen, swap, Forecast(), width))
    if (memory.swap_rate or 0) > MIB:
        stack.add(2, pen.line((f"swapping {size(memory.swap_rate)}/s", "warn")))
    if (memory.pressure or 0) >= 1:
        stack.add(3, pen.line((f"pressure {memory.pressure:.0f}%", "warn")))


def _logged_buffers(step: StepSnapshot, number: int) -> list[list[Span | None]]:
    amounts = [amount for device, _, amount in step.load.buffers if re.fullmatch(rf"[A-Za-z]+{number}", device)]
    return [_labelled("buffers", sum(amounts))] if amounts else []


def _gpus(pen: Pen, stack: Stack, snapshot: Snapshot, width: int, height: int) -> None:
    gpus, tightest = snapshot.step.memory.gpus, snapshot.step.forecast
    compact = len(gpus) > max(_ROOMY_GPUS, (height - 10) // 4)
    for number, gpu in enumerate(gpus):
        forecast = tightest if tightest.gpu in (None, number) else Forecast()
        if not compact or not number:
            stack.add(7, [])
        if compact and not number:
            names = {_short_name(one) for one in gpus}
            heading = pen.pair([(f"{len(gpus)} GPUs", "figure!")], [(", ".join(sorted(names)), "dim")], width)
            stack.add(1 if height > len(gpus) + 3 else 2, heading)
        if gpu.unified:
            limit = f"limit {size(gpu.limit)}" if gpu.limit else "shares this memory"
            stack.add(2, pen.pair([(_short_name(gpu), "figure!")], [(limit, "dim")], width))
            in_use = [_labelled("in use", _used(gpu))] if gpu.others is not None else []
            stack.add(4, *pen.flow(in_use + _sensors(gpu), width))
        elif compact:
            amount = size_of(_used(gpu), gpu.total) if gpu.total else "unknown"
            amount, room = (amount, width - 17) if width >= 30 else (amount.replace(" / ", "/"), width - 15)
            label = f"{number:<{len(str(len(gpus) - 1))}} "
            bar = _bar(pen, gpu, forecast, max(room - len(label), 0))
            stack.add(1, pen.spread([(label, "figure!"), *bar], [(amount, "text")], width))
        else:
            stack.add(1, _heading(pen, gpu, width), *([_bar(pen, gpu, forecast, width)] if gpu.total else []))
            share = [_labelled("run", gpu.run)] if gpu.others is not None else _logged_buffers(snapshot.step, number)
            stack.add(4, *pen.flow(share + ([_labelled("peak", gpu.peak)] if gpu.peak else []) + _sensors(gpu), width))
    if why := snapshot.why_missing("gpu"):
        stack.add(3, *pen.wrap(f"GPU: {why}", "dim", width, 3))


def _forecast(pen: Pen, stack: Stack, snapshot: Snapshot, width: int) -> None:
    forecast, guard = snapshot.step.forecast, snapshot.step.memory.guard
    if forecast.text:
        role = "bad" if forecast.fits is False else "good" if forecast.fits and not forecast.slow else "warn"
        stack.add(7, [])
        stack.add(1, *pen.wrap(f"▒ {forecast.text}", role, width, 4))
        if forecast.needed and not forecast.includes_context:
            stack.add(3, pen.choose(width, [("context buffers come on top", "dim")], [("context comes on top", "dim")]))
    if guard and snapshot.live:
        stack.add(2, pen.pair([("guard", "warn")], [(f"stops at {size(guard)}", "text")], width))


def _headroom(pen: Pen, memory: Memory, host: Pool, width: int, height: int) -> list[Line]:
    assert host.total and host.available is not None
    role = "bad" if host.available < host.total / 20 else "warn" if host.available < host.total / 7 else "good"
    now = [(size(host.available), role + "!")]
    if height == 1:
        spark = bars.area(pen, memory.headroom, host.total, max(width - 19, 0), 1, role, min)[0]
        return [pen.spread([("headroom ", "dim"), *spark], now, width)]
    heading = pen.choose(
        width,
        [("headroom", "dim"), (f"  least {size(memory.min_available)}", "dim"), (" " * 10, "dim")],
        [("headroom", "dim")],
    )
    return [
        pen.spread(heading[:2], now, width),
        *bars.area(pen, memory.headroom, host.total, width, height - 1, role, min),
    ]


def body(pen: Pen, snapshot: Snapshot, width: int, height: int, cursor: int | None = None) -> list[Line]:
    memory, stack = snapshot.step.memory, Stack()
    if memory.host and memory.from_log:
        _host_from_log(pen, stack, snapshot.step, memory.host, width)
    elif memory.host:
        _host(pen, stack, snapshot, memory.host, width, tall=height >= 12 + 3 * min(len(memory.gpus), 3))
    else:
        why = (
            ("Not measured yet." if snapshot.live else "It ended before it could be measured.")
            if snapshot.run
            else "A log does not show memory: `modeltop run` and `attach` measure it."
        )
        stack.add(0, *pen.wrap(why, "dim", width))
    _gpus(pen, stack, snapshot, width, height)
    _forecast(pen, stack, snapshot, width)
    if not (memory.host and memory.headroom) or height <= stack.count(up_to_rank=1):
        return stack.within(height)
    rows = stack.within(height - 1)
    if (left := height - len(rows)) > 3:
        rows, left = [*rows, []], left - 1
    if left >= 8 and memory.shares and memory.host.peak:
        half = (left + 1) // 2
        rows.append(pen.spread([("this run", "dim")], [(size(memory.host.run), "run!")], width))
        rows += bars.area(pen, memory.shares, memory.host.peak * 1.3, width, half - 1, "run")
        left -= half
    return rows + _headroom(pen, memory, memory.host, width, left)


def brief(pen: Pen, snapshot: Snapshot, width: int) -> Line:
    step = snapshot.step
    pools = [pool for pool in (step.memory.host, *step.memory.gpus) if pool and pool.total and pool.others is not None]
    if not pools:
        return pen.line(("not measured", "dim"))
    host, *gpus = pools
    assert host.total
    amount: Line = [(" " + size_of(_used(host), host.total), "text")]
    fullest = max(((_used(gpu) or 0) / (gpu.total or 1) for gpu in gpus if not gpu.unified), default=None)
    if fullest is not None and width >= 29:
        amount.append((f" GPU {percent(fullest)}", "text"))
    return _bar(pen, host, step.forecast, max(width - sum(len(text) for text, _ in amount), 1)) + amount

"""The Memory panel: a bar for each pool, the forecast, and the history of headroom."""

import re
from dataclasses import dataclass

from modeltop.core.snapshot import Forecast, Memory, Pool, Snapshot
from modeltop.core.units import MIB, percent, size, size_of
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.ink import BAD, CACHE, DIM, FIGURE, GOOD, OTHERS, RUN, TEXT, WARN, Ink
from modeltop.widgets.drawing.pen import Line, Pen, width_of
from modeltop.widgets.drawing.stack import Stack
from modeltop.widgets.panels import pools
from modeltop.widgets.panels.base import Panel
from modeltop.widgets.panels.pools import labelled

_ROOMY_GPUS = 2  # more than these may get only a row each


@dataclass(frozen=True)
class MemoryPanel(Panel):
    """A bare log shows no use, only `buffers` and how much it says was `loaded`."""

    title = "Memory"
    ink = RUN

    memory: Memory
    forecast: Forecast
    live: bool
    buffers: tuple[tuple[str, str, int], ...]
    loaded: int
    why_no_host: str
    why_no_share: str | None
    why_no_gpu: str | None

    @classmethod
    def of(cls, snapshot: Snapshot, cursor: int | None) -> Panel:
        step = snapshot.step
        return cls(
            step.memory,
            step.forecast,
            snapshot.live,
            step.load.buffers,
            loaded=(step.load.done or 0) if step.memory.from_log else 0,
            why_no_host=_why_no_host(snapshot),
            why_no_share=snapshot.why_missing("share"),
            why_no_gpu=snapshot.why_missing("gpu"),
        )

    def body(self, pen: Pen, width: int, height: int) -> list[Line]:
        memory, stack = self.memory, Stack()
        if memory.host is None:
            stack.add(0, *pen.wrap(self.why_no_host, DIM, width))
        elif memory.from_log:
            self._add_logged_host(pen, stack, memory.host, width)
        else:
            self._add_host(pen, stack, memory.host, width, tall=height >= 12 + 3 * min(len(memory.gpus), 3))
            self._add_swap(pen, stack, width)
        self._add_gpus(pen, stack, width, height)
        self._add_forecast(pen, stack, width)
        if not (memory.host and memory.headroom) or height <= stack.count(up_to_rank=1):
            return stack.within(height)
        rows = stack.within(height - 1)
        if height - len(rows) > 3:
            rows.append([])
        return rows + self._histories(pen, memory.host, width, height - len(rows))

    def brief(self, pen: Pen, width: int) -> Line:
        measured = [pool for pool in (self.memory.host, *self.memory.gpus) if pool and pool.fullness is not None]
        if not measured:
            return pen.line(("not measured", DIM))
        host, *gpus = measured
        assert host.total
        amount: Line = [(" " + size_of(host.used, host.total), TEXT)]
        fullest = max((gpu.fullness or 0 for gpu in gpus if not gpu.unified), default=None)
        if fullest is not None and width >= 29:
            amount.append((f" GPU {percent(fullest)}", TEXT))
        return pools.bar(pen, host, self.forecast, max(width - width_of(amount), 1)) + amount

    def _add_logged_host(self, pen: Pen, stack: Stack, host: Pool, width: int) -> None:
        """A `free` table from before the job, and on unified memory what the log says was loaded on top of it."""
        stack.add(0, pools.heading(pen, host, width, self.memory.estimated))
        if host.others is None or not host.total:
            stack.add(2, *pen.wrap("a log does not show its use", DIM, width))
            return
        loaded = self.loaded if host.unified else 0
        parts = [(host.others, "▓", OTHERS), (loaded, "▒", RUN), (host.cache - loaded, "░", CACHE)]
        stack.add(0, bars.stacked(pen, parts, host.total, width))
        stack.add(1, pen.spread([("available", DIM)], [(size(host.available), TEXT)], width))
        stack.add(2, *pen.wrap("before the job, by `free`", DIM, width))
        if loaded:
            stack.add(1, pen.spread([("▒ ", RUN), ("loaded since", DIM)], [(size(loaded), TEXT)], width))

    def _add_host(self, pen: Pen, stack: Stack, host: Pool, width: int, tall: bool) -> None:
        stack.add(0, pools.heading(pen, host, width), pools.bar(pen, host, self.forecast, width))
        if host.run is None:
            why = self.why_no_share or self.why_no_gpu or "it has no process"
            stack.add(2, *pen.wrap(f"this run's share is unknown: {why}", DIM, width, 4))
        elif tall:
            peak = pen.choose(width - 9, labelled("this run's peak", host.peak), labelled("peak", host.peak))
            stack.add(3, pen.spread([(f"{percent(host.fullness or 0)} used", DIM)], peak, width))
        else:
            stack.add(2, *pen.flow([labelled("run", host.run), labelled("peak", host.peak)], width))
        if tall:
            stack.add(4, *pools.legend(pen, host, width))
        else:
            stack.add(4, pools.short_legend(pen, width))

    def _add_swap(self, pen: Pen, stack: Stack, width: int) -> None:
        memory = self.memory
        if memory.swap_total:
            swap = Pool("Swap", memory.swap_total, others=memory.swap_used)
            stack.add(5, pools.heading(pen, swap, width), pools.bar(pen, swap, Forecast(), width))
        if (memory.swap_rate or 0) > MIB:
            stack.add(2, pen.line((f"swapping {size(memory.swap_rate)}/s", WARN)))
        if (memory.pressure or 0) >= 1:
            stack.add(3, pen.line((f"pressure {memory.pressure:.0f}%", WARN)))

    def _add_gpus(self, pen: Pen, stack: Stack, width: int, height: int) -> None:
        gpus = self.memory.gpus
        one_row_each = len(gpus) > max(_ROOMY_GPUS, (height - 10) // 4)
        if one_row_each:
            names = ", ".join(sorted({pools.short_name(gpu) for gpu in gpus}))
            stack.add_blank(7)
            heading = pen.pair([(f"{len(gpus)} GPUs", FIGURE)], [(names, DIM)], width)
            stack.add(1 if height > len(gpus) + 3 else 2, heading)
        for number, gpu in enumerate(gpus):
            if not one_row_each:
                stack.add_blank(7)
            if gpu.unified:
                _add_unified_gpu(pen, stack, gpu, width)
            elif one_row_each:
                stack.add(1, self._gpu_row(pen, number, width))
            else:
                self._add_gpu(pen, stack, number, width)
        if self.why_no_gpu:
            stack.add(3, *pen.wrap(f"GPU: {self.why_no_gpu}", DIM, width, 3))

    def _gpu_bar(self, pen: Pen, number: int, width: int) -> Line:
        forecast = self.forecast if self.forecast.gpu in (None, number) else Forecast()
        return pools.bar(pen, self.memory.gpus[number], forecast, width)

    def _gpu_row(self, pen: Pen, number: int, width: int) -> Line:
        gpu = self.memory.gpus[number]
        amount, room = size_of(gpu.used, gpu.total) if gpu.total else "unknown", width - 17
        if width < 30:
            amount, room = amount.replace(" / ", "/"), width - 15
        digits = len(str(len(self.memory.gpus) - 1))
        label = f"{number:<{digits}} "
        bar = self._gpu_bar(pen, number, max(room - len(label), 0))
        return pen.spread([(label, FIGURE), *bar], [(amount, TEXT)], width)

    def _add_gpu(self, pen: Pen, stack: Stack, number: int, width: int) -> None:
        gpu = self.memory.gpus[number]
        stack.add(1, pools.heading(pen, gpu, width))
        if gpu.total:
            stack.add(1, self._gpu_bar(pen, number, width))
        logged = [amount for device, _, amount in self.buffers if re.fullmatch(rf"[A-Za-z]+{number}", device)]
        figures = []
        if gpu.others is not None:
            figures.append(labelled("run", gpu.run))
        elif logged:
            figures.append(labelled("buffers", sum(logged)))
        if gpu.peak:
            figures.append(labelled("peak", gpu.peak))
        stack.add(4, *pen.flow(figures + pools.sensors(gpu), width))

    def _add_forecast(self, pen: Pen, stack: Stack, width: int) -> None:
        forecast, guard = self.forecast, self.memory.guard
        if forecast.text:
            stack.add_blank(7)
            stack.add(1, *pen.wrap(f"▒ {forecast.text}", _forecast_ink(forecast), width, 4))
            if forecast.needed and not forecast.includes_context:
                stack.add(3, pen.choose(width, [("context buffers come on top", DIM)], [("context comes on top", DIM)]))
        if guard and self.live:
            stack.add(2, pen.pair([("guard", WARN)], [(f"stops at {size(guard)}", TEXT)], width))

    def _histories(self, pen: Pen, host: Pool, width: int, height: int) -> list[Line]:
        """The headroom over time, and above it the run's share where there is room for both."""
        rows: list[Line] = []
        if height >= 8 and self.memory.shares and host.peak:
            rows.append(pen.spread([("this run", DIM)], [(size(host.run), RUN.bold)], width))
            rows += bars.area(pen, self.memory.shares, host.peak * 1.3, width, (height - 1) // 2, RUN)
        return rows + self._headroom(pen, host, width, height - len(rows))

    def _headroom(self, pen: Pen, host: Pool, width: int, height: int) -> list[Line]:
        assert host.total and host.available is not None
        ink, history = _headroom_ink(host.available / host.total), self.memory.headroom
        now = [(size(host.available), ink.bold)]
        if height == 1:
            spark = bars.area(pen, history, host.total, max(width - 19, 0), 1, ink, merge=min)[0]
            return [pen.spread([("headroom ", DIM), *spark], now, width)]
        label = ("headroom", DIM)
        heading = pen.choose(width - 10, [label, (f"  least {size(self.memory.min_available)}", DIM)], [label])
        chart = bars.area(pen, history, host.total, width, height - 1, ink, merge=min)
        return [pen.spread(heading, now, width), *chart]


def _add_unified_gpu(pen: Pen, stack: Stack, gpu: Pool, width: int) -> None:
    limit = f"limit {size(gpu.limit)}" if gpu.limit else "shares this memory"
    stack.add(2, pen.pair([(pools.short_name(gpu), FIGURE)], [(limit, DIM)], width))
    in_use = labelled("in use", gpu.used) if gpu.used is not None else []
    stack.add(4, *pen.flow([in_use, *pools.sensors(gpu)], width))


def _forecast_ink(forecast: Forecast) -> Ink:
    if forecast.fits is False:
        return BAD
    return GOOD if forecast.fits and not forecast.slow else WARN


def _headroom_ink(share_left: float) -> Ink:
    if share_left < 1 / 20:
        return BAD
    return WARN if share_left < 1 / 7 else GOOD


def _why_no_host(snapshot: Snapshot) -> str:
    if snapshot.run is None:
        return "A log does not show memory: `modeltop run` and `attach` measure it."
    return "Not measured yet." if snapshot.live else "It ended before it could be measured."

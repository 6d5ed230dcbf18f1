"""The Load panel: how far the model is in, and then where it went."""

from dataclasses import dataclass

from modeltop.core.snapshot import Load, ModelInfo, Snapshot
from modeltop.core.units import clock, duration, exact_size, percent, size, size_of
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.ink import DIM, FIGURE, GOOD, LOAD, TEXT
from modeltop.widgets.drawing.pen import Line, Pen
from modeltop.widgets.drawing.stack import Stack
from modeltop.widgets.panels.base import Panel


@dataclass(frozen=True)
class LoadPanel(Panel):
    """A task that loads no model may still pass over it: `passed` is then the bytes and the share that it has read."""

    title = "Load"
    ink = LOAD

    load: Load
    model: ModelInfo
    passed: tuple[int, float] | None
    why_nothing: str

    @classmethod
    def of(cls, snapshot: Snapshot, cursor: int | None) -> Panel:
        step = snapshot.step
        read, fraction = step.quantize.read, step.progress.fraction
        passed = (read, fraction) if read and fraction is not None else None
        return cls(step.load, step.model, passed, _why_nothing(snapshot))

    def body(self, pen: Pen, width: int, height: int) -> list[Line]:
        load, stack = self.load, Stack()
        if not load.source:
            self._add_no_load(pen, stack, width)
        elif load.finished:
            self._add_finished(pen, stack, width)
        else:
            self._add_under_way(pen, stack, width)
        has_room_for_bars = height >= len(stack) + 4 + 2 * len(load.buffers)
        self._add_model(pen, stack, width)
        self._add_buffers(pen, stack, width, has_room_for_bars)
        rows = stack.within(height)
        return rows + self._speed_chart(pen, width, height - len(rows))

    def brief(self, pen: Pen, width: int) -> Line:
        load = self.load
        if load.fraction is None:
            return pen.line((exact_size(load.done), TEXT) if load.done is not None else (self.why_nothing, DIM))
        figures = f" {percent(load.fraction)}"
        if load.eta is not None:
            figures += f" ETA {clock(load.eta)}"
        elif load.done:
            figures += f" {size(load.done)}"
        return [*bars.progress(pen, load.fraction, max(width - len(figures), 0), LOAD), (figures, TEXT)]

    @property
    def _rate(self) -> Line:
        return [(f"{size(self.load.rate)}/s", TEXT)] if self.load.rate else []

    def _add_no_load(self, pen: Pen, stack: Stack, width: int) -> None:
        if self.passed and self.model.size:
            read, fraction = self.passed
            stack.add(0, pen.spread([(size_of(read, self.model.size), TEXT)], [(percent(fraction), FIGURE)], width))
            stack.add(0, bars.progress(pen, fraction, width, LOAD))
            stack.add(2, *pen.wrap("read a tensor at a time", DIM, width))
            return
        stack.add(0, *pen.wrap(self.why_nothing, DIM, width))
        if self.model.size:
            stack.add(1, pen.spread([("model", DIM)], [(size(self.model.size), TEXT)], width))

    def _add_finished(self, pen: Pen, stack: Stack, width: int) -> None:
        load, loaded = self.load, ("✔ loaded", GOOD.bold)
        state: Line = [loaded]
        if load.seconds:
            took = duration(load.seconds)
            state = pen.choose(width - 5, [loaded, (f" in {took}", DIM)], [loaded, (f" {took}", DIM)], [loaded])
        stack.add(0, pen.pair(state, [("100%", FIGURE)], width), bars.progress(pen, 1, width, LOAD))
        if load.done:
            stack.add(1, pen.pair([(size(load.done), TEXT)], self._rate, width))

    def _add_under_way(self, pen: Pen, stack: Stack, width: int) -> None:
        load = self.load
        if load.fraction is None:
            assert load.done is not None
            stack.add(0, pen.pair([(exact_size(load.done), FIGURE)], [("loaded", DIM)], width))
            stack.add(2, pen.line(("total unknown", DIM)))
        else:
            least = "at least " if load.source == "log dots" else ""
            amount = size_of(load.done, load.total) if load.total else ""
            stack.add(0, pen.spread([(amount, TEXT)], [(least, DIM), (percent(load.fraction), FIGURE)], width))
            stack.add(0, bars.progress(pen, load.fraction, width, LOAD))
        if load.eta is not None:
            stack.add(1, pen.pair(self._rate, [("ETA ", DIM), (clock(load.eta), FIGURE)], width))
        elif load.rate:
            stack.add(1, pen.pair(self._rate, [(f"for {duration(load.seconds)}" if load.seconds else "", DIM)], width))
        stack.add(5, pen.line((f"from {load.source}", DIM)))

    def _add_model(self, pen: Pen, stack: Stack, width: int) -> None:
        model = self.model
        if model.parameters and model.size:
            count = f"{model.parameters / 1e9:.3g} B" if model.parameters >= 1e9 else f"{model.parameters / 1e6:.3g} M"
            bits = f"{model.size * 8 / model.parameters:.1f} BPW"
            stack.add(5, pen.pair([(count, TEXT), (" weights", DIM)], [(bits, TEXT)], width))
        if model.layers_total or self.load.buffers:
            stack.add_blank(7)
        if total := model.layers_total:
            offloaded, label = model.layers_offloaded or 0, (" layers on GPU", DIM)
            spaced, tight = (f"{offloaded} / {total}", FIGURE), (f"{offloaded}/{total}", FIGURE)
            stack.add(2, pen.choose(width, [spaced, label], [tight, label]))
            stack.add(4, bars.progress(pen, offloaded / total, width, LOAD, thick=False))

    def _add_buffers(self, pen: Pen, stack: Stack, width: int, with_bars: bool) -> None:
        # They are never added up: a mapped CPU buffer can overlap the GPU's.
        largest = max((amount for _, _, amount in self.load.buffers), default=1)
        for device, kind, amount in self.load.buffers:
            name = pen.choose(width - 10, *([(shown, TEXT), (f" {kind}", DIM)] for shown in _names_of(device)))
            stack.add(3 if kind == "weights" else 4, pen.spread(name, [(size(amount), TEXT)], width))
            if with_bars:
                stack.add(6, bars.progress(pen, max(amount / largest, 1 / width), width, LOAD, thick=False))

    def _speed_chart(self, pen: Pen, width: int, height: int) -> list[Line]:
        rates = self.load.rates
        if height < 2 or len(rates) <= (3 if self.load.finished else 1):
            return []
        rows: list[Line] = [[]] if height > 3 else []
        rows.append(pen.pair([("speed", DIM)], [(f"top {size(max(rates))}/s", DIM)], width))
        return rows + bars.area(pen, rates, max(rates), width, height - len(rows), LOAD)


def _names_of(device: str) -> tuple[str, str, str]:
    """A device's name, and two shorter ones."""
    short = device.removesuffix("_Mapped")
    if short.endswith("_Host"):
        short = short.removesuffix("_Host") + " host"
    return device, short, short.split()[0]


def _why_nothing(snapshot: Snapshot) -> str:
    step = snapshot.step
    if not step.traits.loads_model:
        return f"no load: {step.task} takes one tensor at a time"
    if why := snapshot.why_missing("load"):
        return f"progress is unknown: {why}"
    if step.phase == "loading":
        return "loading, with nothing yet to tell how far"
    return "waiting for a model to be opened" if snapshot.live else "no load was seen"

"""The Load panel: how far the model is in, and then where it went."""

from modeltop.core.snapshot import Snapshot, StepSnapshot
from modeltop.core.units import clock, duration, exact_size, percent, size, size_of
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.pen import Line, Pen, Span, Stack


def title(snapshot: Snapshot) -> Span:
    return "Load", "load!"


def inputs(snapshot: Snapshot) -> object:
    step = snapshot.step
    return step.load, step.model, step.task, snapshot.live, snapshot.unmeasured, step.quantize.read


def _why_nothing(snapshot: Snapshot) -> str:
    if snapshot.step.task == "quantize":
        return "no load: quantize takes one tensor at a time"
    if why := snapshot.why_missing("load"):
        return f"progress is unknown: {why}"
    if snapshot.step.phase == "loading":
        return "loading, with nothing yet to tell how far"
    return "waiting for a model to be opened" if snapshot.live else "no load was seen"


def _position(pen: Pen, stack: Stack, snapshot: Snapshot, width: int) -> None:
    load = snapshot.step.load
    rate: Line = [(f"{size(load.rate)}/s", "text")] if load.rate else []
    if load.finished:
        took = f" in {duration(load.seconds)}" if load.seconds else ""
        state = pen.choose(width - 5, *([("✔ loaded", "good!"), (text, "dim")] for text in (took, took[3:], "")))
        stack.add(0, pen.pair(state, [("100%", "figure!")], width))
        stack.add(0, bars.progress(pen, 1, width, "load"))
        if load.done:
            stack.add(1, pen.pair([(size(load.done), "text")], rate, width))
        return
    if load.fraction is None:
        assert load.done is not None
        stack.add(0, pen.pair([(exact_size(load.done), "figure!")], [("loaded", "dim")], width))
        stack.add(2, pen.line(("total unknown", "dim")))
    else:
        least = "at least " if load.source == "log dots" else ""
        amount = size_of(load.done, load.total) if load.total else ""
        stack.add(0, pen.spread([(amount, "text")], [(least, "dim"), (percent(load.fraction), "figure!")], width))
        stack.add(0, bars.progress(pen, load.fraction, width, "load"))
    if load.eta is not None:
        stack.add(1, pen.pair(rate, [("ETA ", "dim"), (clock(load.eta), "figure!")], width))
    elif rate:
        stack.add(1, pen.pair(rate, [(f"for {duration(load.seconds)}" if load.seconds else "", "dim")], width))
    stack.add(5, pen.line((f"from {load.source}", "dim")))


def _placement(pen: Pen, stack: Stack, step: StepSnapshot, width: int, roomy: bool) -> None:
    model, buffers = step.model, step.load.buffers
    if model.parameters and model.size:
        count = f"{model.parameters / 1e9:.3g} B" if model.parameters >= 1e9 else f"{model.parameters / 1e6:.3g} M"
        stack.add(
            5,
            pen.pair(
                [(count, "text"), (" weights", "dim")],
                [(f"{model.size * 8 / model.parameters:.1f} BPW", "text")],
                width,
            ),
        )
    if model.layers_total or buffers:
        stack.add(7, [])
    if model.layers_total:
        offloaded = model.layers_offloaded or 0
        stack.add(
            2,
            pen.choose(
                width,
                *(
                    [(f"{offloaded}{of}{model.layers_total}", "figure!"), (" layers on GPU", "dim")]
                    for of in (" / ", "/")
                ),
            ),
        )
        stack.add(4, bars.progress(pen, offloaded / model.layers_total, width, "load", thick=False))
    # Never added up: a mapped CPU buffer can overlap the GPU's.
    largest = max((amount for _, _, amount in buffers), default=1)
    for device, kind, amount in buffers:
        short = device.removesuffix("_Mapped").removesuffix("_Host") + " host" * device.endswith("_Host")
        name = pen.choose(
            width - 10, *([(shown, "text"), (f" {kind}", "dim")] for shown in (device, short, short.split()[0]))
        )
        stack.add(3 if kind == "weights" else 4, pen.spread(name, [(size(amount), "text")], width))
        if roomy:
            stack.add(6, bars.progress(pen, max(amount / largest, 1 / width), width, "load", thick=False))


def body(pen: Pen, snapshot: Snapshot, width: int, height: int, cursor: int | None = None) -> list[Line]:
    step, stack = snapshot.step, Stack()
    if step.load.source:
        _position(pen, stack, snapshot, width)
    elif step.quantize.read and step.model.size and step.progress.fraction is not None:
        fraction = step.progress.fraction
        stack.add(
            0,
            pen.spread(
                [(size_of(step.quantize.read, step.model.size), "text")], [(percent(fraction), "figure!")], width
            ),
        )
        stack.add(0, bars.progress(pen, fraction, width, "load"))
        stack.add(2, *pen.wrap("read a tensor at a time", "dim", width))
    else:
        stack.add(0, *pen.wrap(_why_nothing(snapshot), "dim", width))
        if step.model.size:
            stack.add(1, pen.spread([("model", "dim")], [(size(step.model.size), "text")], width))
    _placement(pen, stack, step, width, roomy=height >= len(stack) + 4 + 2 * len(step.load.buffers))
    rows, rates = stack.within(height), step.load.rates
    if (left := height - len(rows)) >= 2 and len(rates) > (3 if step.load.finished else 1):
        rows += [[]] * (left > 3)
        rows.append(pen.pair([("speed", "dim")], [(f"top {size(max(rates))}/s", "dim")], width))
        rows += bars.area(pen, rates, max(rates), width, height - len(rows), "load")
    return rows


def brief(pen: Pen, snapshot: Snapshot, width: int) -> Line:
    load = snapshot.step.load
    if load.fraction is None:
        return pen.line((exact_size(load.done), "text") if load.done is not None else (_why_nothing(snapshot), "dim"))
    after = f"ETA {clock(load.eta)}" if load.eta is not None else size(load.done) if load.done else ""
    figures = f" {percent(load.fraction)} {after}".rstrip()
    return [*bars.progress(pen, load.fraction, max(width - len(figures), 0), "load"), (figures, "text")]

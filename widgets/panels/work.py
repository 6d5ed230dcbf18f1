"""The third panel, which follows the task."""

from modeltop.core.snapshot import Snapshot, StepSnapshot
from modeltop.core.units import count_of, percent, size
from modeltop.widgets.drawing import bars
from modeltop.widgets.drawing.pen import Line, Pen, Span, Stack
from modeltop.widgets.panels import perplexity

_TITLES = {"kld": "KLD", "quantize": "Quantize", "serve": "Tokens", "generate": "Tokens", "bench": "Tokens"}
_KINDS = {"serve": "a server", "generate": "text generation", "bench": "a benchmark"}


def title(snapshot: Snapshot) -> Span:
    return _TITLES.get(snapshot.step.task or "", "Perplexity"), "work!"


def inputs(snapshot: Snapshot) -> object:
    step = snapshot.step
    progress = step.progress._replace(eta=step.progress.eta and int(step.progress.eta))
    figures = step.ppl, progress, step.imatrix, step.quantize, step.throughput
    return figures, step.task, step.engine, step.phase, step.verdict.outcome, snapshot.live, snapshot.unmeasured


def _quantize(pen: Pen, step: StepSnapshot, width: int, height: int) -> list[Line]:
    made, progress, stack = step.quantize, step.progress, Stack()
    share = percent(progress.fraction) if progress.fraction is not None else ""
    stack.add(
        0,
        pen.pair([(made.target or "", "work!"), (f" {share}", "figure!")], [(perplexity.counter(step), "text")], width),
    )
    stack.add(0, *perplexity.pace_rows(pen, step, width))
    stack.add(5, [])
    so_far = "" if step.phase == "done" else " so far"
    if made.bits_per_weight:
        stack.add(
            1, pen.spread([(f"bits per weight{so_far}", "dim")], [(f"{made.bits_per_weight:.2f}", "figure!")], width)
        )
        stack.add(1, pen.spread([(f"size{so_far}", "dim")], [(size(made.written), "text")], width))
        if so_far and step.model.size and made.read and made.written:
            projected = made.written * step.model.size / made.read
            stack.add(4, pen.spread([("heading for", "dim")], [(f"≈ {size(projected)}", "text")], width))
    if made.fallbacks:
        stack.add(5, [])
        stack.add(2, *pen.wrap(f"▲ {count_of(made.fallbacks, 'tensor')} fell back to another type", "warn", width))
    return stack.within(height)


def _state(step: StepSnapshot) -> Span:
    if step.verdict.outcome == "ready":
        return "● ready", "good!"
    if step.verdict.outcome != "running":
        return step.verdict.outcome, "dim"
    return ("not ready", "warn") if step.task == "serve" else (step.phase, "text")


def _tokens(pen: Pen, snapshot: Snapshot, width: int, height: int) -> list[Line]:
    step, stack = snapshot.step, Stack()
    speed = step.throughput
    stack.add(0, pen.pair([_state(step)], [(speed.address or perplexity.counter(step), "dim")], width))
    for label, rate in (("generation", speed.generation), ("prompt", speed.prompt)):
        if rate:
            stack.add(1, pen.spread([(label, "dim")], [(f"{rate:.1f}", "work!"), (" tokens/s", "dim")], width))
    if not (speed.generation or speed.prompt):
        stack.add(
            1,
            *pen.wrap(
                f"no speed: {why}" if (why := snapshot.why_missing("log")) else "no tokens timed yet", "dim", width
            ),
        )
    stack.add(3, *pen.wrap(f"no PPL: this is {_KINDS[step.task or '']}", "dim", width))
    rows = stack.within(height)
    if len(speed.history) > 1 and (left := height - len(rows) - 1) > 0:
        rows += [[], *bars.area(pen, speed.history, max(speed.history), width, left, "work")]
    return rows


def body(pen: Pen, snapshot: Snapshot, width: int, height: int, cursor: int | None = None) -> list[Line]:
    if snapshot.step.task == "quantize":
        return _quantize(pen, snapshot.step, width, height)
    if snapshot.step.task in _KINDS:
        return _tokens(pen, snapshot, width, height)
    return perplexity.body(pen, snapshot, width, height, cursor)


def brief(pen: Pen, snapshot: Snapshot, width: int) -> Line:
    step = snapshot.step
    if step.task == "quantize":
        bits = step.quantize.bits_per_weight
        share = percent(step.progress.fraction) if step.progress.fraction is not None else "starting"
        return pen.line(
            (share, "work!"), (f" {bits:.2f} BPW" if bits else "", "text"), (f" {step.quantize.target or ''}", "dim")
        )
    if step.task in _KINDS:
        rate = step.throughput.generation
        return pen.line(_state(step), (f" {rate:.1f} tokens/s" if rate else "", "text"))
    return perplexity.brief(pen, snapshot, width)

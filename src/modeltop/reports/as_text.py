"""`report`: short, and fit to paste into a bug report."""

import shlex
from collections.abc import Iterator, Sequence

from modeltop.core.snapshot import Scores, Snapshot, StepSnapshot, Verdict
from modeltop.core.text import file_name, without_escapes
from modeltop.core.units import clock, count_of, duration, exact_size, percent, share_of, size

_MOST_ALERTS = 5
_MOST_STEPS = 20


def report(snapshot: Snapshot, steps: Sequence[StepSnapshot]) -> str:
    """The verdict, the figures, and a row for each step."""
    rows = [*_about(snapshot), *_figures(snapshot.step)]
    rows += [("missing", why) for figure, why in snapshot.unmeasured if why and figure != "gpu"]
    rows += [("gap", gap) for gap in (*snapshot.gaps, *snapshot.truncations) if gap not in snapshot.step.verdict.gaps]
    if len(steps) > 1 and snapshot.run:
        numbered = list(enumerate(steps, 1))[-_MOST_STEPS:]
        rows += [(f"step {number}", _step_line(step)) for number, step in numbered]
    return "\n".join([verdict_text(snapshot.step.verdict), "", *(_row(*row) for row in rows)]).rstrip()


def verdict_text(verdict: Verdict) -> str:
    """The verdict, with its evidence, gaps and advice."""
    head = verdict.outcome.upper()
    if verdict.cause:
        head += f" ({verdict.cause}, {verdict.certainty})"
    lines = [f"{head}: {verdict.summary}"]
    if verdict.outcome != "succeeded" or len(verdict.evidence) > 1:
        lines += [_row("evidence", evidence.text) for evidence in verdict.evidence]
    lines += [_row("caution", caution) for caution in verdict.cautions]
    lines += [_row("gap", gap) for gap in verdict.gaps]
    lines += [_row("try", advice) for advice in verdict.advice]
    return "\n".join(lines)


def _step_line(step: StepSnapshot) -> str:
    model = f" of {file_name(step.model.path)}" if step.model.path else ""
    return f"{step.task or step.program}{model}: {step.verdict.outcome}. {step.verdict.summary}"


def _row(label: str, text: str) -> str:
    return f"  {label:<9}{' '.join(without_escapes(text).splitlines())}"


def _joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _about(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    step, run = snapshot.step, snapshot.run
    if run:
        yield "run", f"{run.name} ({run.id})" + (f", {run.label}" if run.label else "")
        yield "command", shlex.join(run.command)
        if run.log_origin:
            yield "output", f"read from {run.log_origin}"
    what = " ".join(filter(None, (step.engine, step.task)))
    code = step.verdict.exit_code
    if about := _joined(what, step.seconds and duration(step.seconds), code is not None and f"exit status {code}"):
        yield "job", about
    if run and snapshot.step_count > 1:
        yield "figures", f"of step {snapshot.step_number}"
    model = step.model
    layers = model.layers_total and f"{model.layers_offloaded}/{model.layers_total} layers on GPU"
    if named := _joined(model.name, model.path and file_name(model.path), model.size and size(model.size), layers):
        yield "model", named


def _figures(step: StepSnapshot) -> Iterator[tuple[str, str]]:
    load, memory, ppl, progress = step.load, step.memory, step.ppl, step.progress
    if load.finished:
        yield "load", _joined("complete", load.seconds and duration(load.seconds), load.rate and f"{size(load.rate)}/s")
    elif load.source:
        of_total = f"of {size(load.total)}" if load.total else "of an unknown total"
        share = load.fraction is not None and percent(load.fraction)
        amount = load.done is not None and f"{exact_size(load.done)} {of_total}"
        yield "load", _joined(share, amount, load.rate and f"{size(load.rate)}/s", f"from the {load.source}")
    if host := memory.host:
        total = f"{size(host.total)} of {host.name}" + (" (estimated)" if memory.estimated else "")
        least = memory.min_available is not None and f"least available {size(memory.min_available)}"
        yield "memory", _joined(total, host.peak and f"this run's peak {size(host.peak)}", least)
    for gpu in memory.gpus[:8]:
        capacity = "unified" if gpu.unified else gpu.total and size(gpu.total)
        yield "gpu", _joined(gpu.name, capacity, gpu.peak and f"this run's peak {size(gpu.peak)}")
    if step.forecast.text and not load.finished:
        yield "forecast", f"{step.forecast.text} (before context buffers)"
    if progress.done is not None:
        done = share_of(progress.done, progress.total, progress.unit, " of about " if progress.is_estimate else " of ")
        yield "progress", _joined(done, progress.eta is not None and f"ETA {clock(progress.eta)}")
    if ppl.final is not None or ppl.last:
        odd = ", ".join(f"chunk {point.chunk} has {point.own:.4g}" for point in ppl.outliers[:3])
        yield "PPL", _ppl(ppl) + (f"; {odd}" if odd else "")
    if ppl.kld is not None:
        yield "KLD", _joined(f"mean {ppl.kld:.6f}", ppl.same_top is not None and f"same top token {ppl.same_top:g}%")
    yield from _products(step)
    yield from (("warning", warning) for warning in step.warnings)
    alerts = [alert for alert in step.alerts if alert.text not in step.verdict.cautions]
    for alert in alerts[-_MOST_ALERTS:]:
        yield "alert", alert.text + (f" (at {clock(alert.seconds)})" if alert.seconds is not None else "")


def _ppl(scores: Scores) -> str:
    if scores.final is not None:
        return f"{scores.final:.4f} ± {scores.error:g}" if scores.error else f"{scores.final:.4f}"
    running = scores.last.running if scores.last else None
    return "NaN" if running is None else f"{running:.4f} so far"


def _products(step: StepSnapshot) -> Iterator[tuple[str, str]]:
    imatrix, quantize, speed = step.imatrix, step.quantize, step.throughput
    if imatrix.saved is not None:
        held = imatrix.complete is not None and imatrix.complete != imatrix.saved and f"{imatrix.complete:g} in full"
        yield "imatrix", _joined(imatrix.path, f"saved at chunk {imatrix.saved}", held)
    if imatrix.experts_seen:
        thinnest = [f"{name} {percent(share)}" for name, share in imatrix.thinnest[:1]]
        yield "experts", f"{percent(imatrix.experts_seen[-1])} seen" + "".join(f"; thinnest {one}" for one in thinnest)
    if quantize.bits_per_weight:
        fell = quantize.fallbacks and f"{count_of(quantize.fallbacks, 'tensor')} fell back to another type"
        yield "quant", _joined(quantize.target, size(quantize.written), f"{quantize.bits_per_weight:.2f} BPW", fell)
    if step.traits.panel == "tokens" and (speed.prompt or speed.generation):
        rates = speed.prompt and f"prompt {speed.prompt:g}", speed.generation and f"generation {speed.generation:g}"
        yield "tokens/s", _joined(*rates)

"""Sets runs side by side, and pairs their chunks where they scored the same text."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from modeltop.core.snapshot import StepSnapshot

_LEAST_PAIRS = 3
_LEAST_CORRELATION = 0.5
_PAIRS_TO_TRUST_CORRELATION = 8


class Difference(NamedTuple):
    """A run's PPL less the base's, over the chunks that both have, with its standard error."""

    ppl: float
    error: float
    chunks: int


class ComparedStep(NamedTuple):
    """One row of a comparison."""

    name: str
    step: StepSnapshot
    size: int | None
    bits_per_weight: float | None
    ppl: float | None
    difference: Difference | None = None
    note: str | None = None
    is_base: bool = False


def compare(runs: Sequence[tuple[str, StepSnapshot]]) -> list[ComparedStep]:
    """Sets each named step beside the base."""
    base = base_among([step for _, step in runs])
    rows = []
    for name, step in runs:
        size: int | None
        if step.quantize.written is not None:
            size, bits = step.quantize.written, step.quantize.bits_per_weight
        else:
            size = step.model.size
            bits = size * 8 / step.model.parameters if size and step.model.parameters else None
        last = step.ppl.last
        row = ComparedStep(name, step, size, bits, step.ppl.final or (last.running if last else None))
        if step is base:
            row = row._replace(note="base", is_base=True)
        elif base and step.ppl.length:
            paired = pair(base, step)
            row = (
                row._replace(note=f"not comparable: {paired}")
                if isinstance(paired, str)
                else row._replace(difference=paired)
            )
        if step.verdict.outcome != "succeeded":
            row = row._replace(note="; ".join(filter(None, (row.note, step.verdict.outcome))))
        elif row.difference and base and step.ppl.length != base.ppl.length:
            row = row._replace(note=f"ΔPPL is over the {row.difference.chunks} chunks that both have")
        rows.append(row)
    return rows


def base_among(steps: Sequence[StepSnapshot]) -> StepSnapshot | None:
    """The one that saved the logits for a KLD, or else the first with a PPL stream. An imatrix is the last resort."""
    scored = [step for step in steps if step.ppl.length]
    ranks = [(not step.traits.measures_quality, not (step.files.kld_base and step.files.output)) for step in scored]
    return scored[ranks.index(min(ranks))] if scored else None


def _chunk_losses(step: StepSnapshot) -> dict[int, float]:
    """Each chunk's mean NLL. Rounding errors cancel between neighbours, so their mean stays exact."""
    totals = {0: 0.0} | {p.chunk: p.chunk * math.log(p.running) for p in step.ppl.points if p.running and p.running > 0}
    return {chunk: total - totals[chunk - 1] for chunk, total in totals.items() if chunk - 1 in totals}


def pair(base: StepSnapshot, other: StepSnapshot) -> Difference | str:
    """The difference, or why there is none."""
    sizes, texts = (base.ppl.chunk_size, other.ppl.chunk_size), (base.ppl.text_id, other.ppl.text_id)
    if None not in sizes and sizes[0] != sizes[1]:
        return f"chunks of {sizes[1]} tokens, not {sizes[0]}"
    if None not in texts and texts[0] != texts[1]:
        return "a different text, first chunk or vocabulary"
    ours, theirs = _chunk_losses(base), _chunk_losses(other)
    shared = sorted(ours.keys() & theirs.keys())
    if len(shared) < _LEAST_PAIRS:
        return f"fewer than {_LEAST_PAIRS} chunks in common"
    first, second = [ours[chunk] for chunk in shared], [theirs[chunk] for chunk in shared]
    # Where nothing records the text, the same chunks still show: hard ones are hard for both.
    testable = None in texts and len(shared) >= _PAIRS_TO_TRUST_CORRELATION and len({*first}) > 1 < len({*second})
    if testable and statistics.correlation(first, second) < _LEAST_CORRELATION:
        return "its per-chunk PPL does not correlate with the base run's"
    gaps = [b - a for a, b in zip(first, second, strict=True)]
    base_ppl, other_ppl = (math.exp(min(statistics.fmean(losses), 700)) for losses in (first, second))
    return Difference(other_ppl - base_ppl, other_ppl * statistics.stdev(gaps) / math.sqrt(len(gaps)), len(gaps))

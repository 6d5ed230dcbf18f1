"""The work panel of a quantize."""

from dataclasses import dataclass

from modeltop.core.snapshot import Pace, Quant, Snapshot
from modeltop.core.units import count_of, percent, size
from modeltop.widgets.drawing.ink import DIM, FIGURE, TEXT, WARN, WORK
from modeltop.widgets.drawing.pen import Line, Pen
from modeltop.widgets.drawing.stack import Stack
from modeltop.widgets.panels.base import Panel
from modeltop.widgets.panels.pace import as_shown, counter, pace_rows


@dataclass(frozen=True)
class QuantizePanel(Panel):
    """The tensors done, and the size that the quant is coming to."""

    title = "Quantize"
    ink = WORK

    quant: Quant
    pace: Pace
    model_size: int | None
    is_done: bool

    @classmethod
    def of(cls, snapshot: Snapshot, cursor: int | None) -> Panel:
        step = snapshot.step
        return cls(step.quantize, as_shown(step.progress), step.model.size, step.phase == "done")

    def body(self, pen: Pen, width: int, height: int) -> list[Line]:
        quant, stack = self.quant, Stack()
        share = percent(self.pace.fraction) if self.pace.fraction is not None else ""
        headline = [(quant.target or "", WORK.bold), (f" {share}", FIGURE)]
        stack.add(0, pen.pair(headline, [(counter(self.pace), TEXT)], width), *pace_rows(pen, self.pace, width))
        stack.add_blank(5)
        if quant.bits_per_weight:
            so_far = "" if self.is_done else " so far"
            bits = f"{quant.bits_per_weight:.2f}"
            stack.add(1, pen.spread([(f"bits per weight{so_far}", DIM)], [(bits, FIGURE)], width))
            stack.add(1, pen.spread([(f"size{so_far}", DIM)], [(size(quant.written), TEXT)], width))
            if not self.is_done and self.model_size and quant.read and quant.written:
                projected = quant.written * self.model_size / quant.read
                stack.add(4, pen.spread([("heading for", DIM)], [(f"≈ {size(projected)}", TEXT)], width))
        if quant.fallbacks:
            stack.add_blank(5)
            stack.add(2, *pen.wrap(f"▲ {count_of(quant.fallbacks, 'tensor')} fell back to another type", WARN, width))
        return stack.within(height)

    def brief(self, pen: Pen, width: int) -> Line:
        share = percent(self.pace.fraction) if self.pace.fraction is not None else "starting"
        bits = f" {self.quant.bits_per_weight:.2f} BPW" if self.quant.bits_per_weight else ""
        return pen.line((share, WORK.bold), (bits, TEXT), (f" {self.quant.target or ''}", DIM))

"""The three panels: memory, load, and one for each kind of work."""

from typing import Literal, get_args

from modeltop.core.names import PanelKind
from modeltop.core.snapshot import Snapshot
from modeltop.widgets.panels.base import Panel
from modeltop.widgets.panels.divergence import DivergencePanel
from modeltop.widgets.panels.load import LoadPanel
from modeltop.widgets.panels.memory import MemoryPanel
from modeltop.widgets.panels.perplexity import PerplexityPanel
from modeltop.widgets.panels.quantize import QuantizePanel
from modeltop.widgets.panels.tokens import TokensPanel
from modeltop.widgets.panels.writing import WritingPanel

Slot = Literal["memory", "load", "work"]
SLOTS: tuple[Slot, ...] = get_args(Slot)

WORK_PANELS: dict[PanelKind, type[Panel]] = {
    "perplexity": PerplexityPanel,
    "divergence": DivergencePanel,
    "quantize": QuantizePanel,
    "tokens": TokensPanel,
    "writing": WritingPanel,
}


def panels_of(snapshot: Snapshot, chunk: int | None = None, tensor: int | None = None) -> dict[Slot, Panel]:
    """The three panels of this moment. The user may point at a `chunk` and at a `tensor`."""
    return {
        "memory": MemoryPanel.of(snapshot, None),
        "load": LoadPanel.of(snapshot, tensor),
        "work": WORK_PANELS[snapshot.step.traits.panel].of(snapshot, chunk),
    }

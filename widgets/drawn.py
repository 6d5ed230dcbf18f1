"""The widget that everything is drawn on. It repaints only the cells that changed."""

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from modeltop.widgets.palette import Palette
from modeltop.widgets.pen import Line, width_of


class Drawn(Widget):
    DEFAULT_CSS = "Drawn { position: absolute; width: 0; height: 0; }"
    ALLOW_SELECT = False

    def __init__(self, name: str) -> None:
        super().__init__(name=name, id=name)
        self.lines: list[Line] = []
        self._palette = Palette()
        self._place: Region | None = None

    def place(self, region: Region | None) -> None:
        if region != self._place or (region is None and self.display):
            self._place, self.display = region, region is not None
            if region is not None:
                self.styles.offset, self.styles.width, self.styles.height = region.offset, region.width, region.height

    def show(self, lines: list[Line], palette: Palette) -> None:
        before, self.lines = self.lines, lines
        if palette is not self._palette or len(before) != len(lines):
            self._palette = palette
            self.refresh()
        elif changed := [
            _changed(old, new, y) for y, (old, new) in enumerate(zip(before, lines, strict=True)) if old != new
        ]:
            self.refresh(*changed)

    def render_line(self, y: int) -> Strip:
        palette, line = self._palette, self.lines[y] if y < len(self.lines) else []
        return Strip([Segment(text, palette[role]) for text, role in line]).adjust_cell_length(
            self.size.width, palette["text"]
        )

    def render_lines(self, crop: Region) -> list[Strip]:
        """No border, padding or tint is ever set, so Textual's pass over the styles is skipped."""
        return [self.render_line(y).crop(crop.x, crop.right) for y in crop.line_range]


def _changed(old: Line, new: Line, y: int) -> Region:
    shorter = min(len(old), len(new))
    same_start = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    same_end = next((n for n in range(shorter - same_start) if old[-1 - n] != new[-1 - n]), shorter - same_start)
    start, end = width_of(new[:same_start]), max(width_of(old), width_of(new))
    if width_of(old) == width_of(new):
        end -= width_of(new[len(new) - same_end :])
    return Region(start, y, max(end - start, 1), 1)

"""The base of every screen: it draws lines of cells, again whenever its size or theme changes."""

from typing import TYPE_CHECKING, Generic, TypeVar

from textual.app import ComposeResult
from textual.geometry import Region
from textual.message import Message
from textual.screen import Screen

from modeltop.widgets.drawing.lines_widget import Drawn
from modeltop.widgets.drawing.pen import Line, Pen

if TYPE_CHECKING:
    from modeltop.tui.app import ModeltopApp

Result = TypeVar("Result")


class Page(Screen[Result], Generic[Result]):
    PARTS: tuple[str, ...] = ("page",)
    app: "ModeltopApp"

    class Redraw(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.parts = {name: Drawn(name) for name in self.PARTS}

    def compose(self) -> ComposeResult:
        yield from self.parts.values()

    @property
    def pen(self) -> Pen:
        return self.app.pen

    def draw(self, width: int, height: int) -> None:
        raise NotImplementedError

    def put(self, lines: list[Line], width: int, x: int = 0, y: int = 0, part: str = "page") -> None:
        self.parts[part].place(Region(x, y, width, len(lines)) if lines else None)
        self.parts[part].show(lines, self.app.palette)

    def redraw(self) -> None:
        width, height = self.app.size
        self.draw(max(width, 8), max(height, 3))

    def on_mount(self) -> None:
        self.redraw()

    on_resize = on_screen_resume = on_page_redraw = on_mount

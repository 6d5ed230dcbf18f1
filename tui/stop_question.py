"""A small box that asks for one key."""

from collections.abc import Sequence
from typing import NamedTuple

from textual import events

from modeltop.tui.page import Page
from modeltop.widgets.drawing.pen import Line


class Choice(NamedTuple):
    """The first of its keys is shown."""

    keys: tuple[str, ...]
    meaning: str
    answer: str | None


CANCEL = Choice(("esc", "escape", "n", "c"), "cancel", None)


class Question(Page[str | None]):
    def __init__(self, heading: str, detail: str, choices: Sequence[Choice]) -> None:
        super().__init__()
        self._heading, self._detail, self._choices = heading, detail, (*choices, CANCEL)

    def draw(self, width: int, height: int) -> None:
        pen, wide = self.pen, min(width, 58)
        choices: list[Line] = [
            [(f"{choice.keys[0]:>3}  ", "accent!"), (choice.meaning, "text")] for choice in self._choices
        ]
        detail = pen.wrap(self._detail, "text", wide - 4, max(height - len(choices) - 2, 0)) if self._detail else []
        rows = detail + [[]] * (bool(detail) and height > len(detail) + len(choices) + 2) + choices
        box = pen.box([(self._heading, "warn!")], rows, wide, min(len(rows) + 2, height), "warn")
        self.put(box, wide, (width - wide) // 2, (height - len(box)) // 2)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if choice := next((choice for choice in self._choices if event.key in choice.keys), None):
            self.dismiss(choice.answer)

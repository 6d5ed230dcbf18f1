"""The least that a Textual app can cost: one label, updated once a second."""

from textual.app import App, ComposeResult
from textual.widgets import Label


class Floor(App[None]):
    """A label that changes once a second."""

    ticks = 0

    def compose(self) -> ComposeResult:
        yield Label("ticks 0")

    def on_mount(self) -> None:
        self.set_interval(1, self.tick)

    def tick(self) -> None:
        self.ticks += 1
        self.query_one(Label).update(f"ticks {self.ticks}")


Floor().run()

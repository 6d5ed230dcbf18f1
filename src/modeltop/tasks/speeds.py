"""Tokens a second."""

from msgspec import field

from modeltop.core import events as e
from modeltop.core.codec import State

_MOST_SPEEDS = 256


class Speeds(State):
    """The newest tokens a second, and the history of generation's."""

    prompt: float | None = None
    generation: float | None = None
    history: list[float] = field(default_factory=list)

    def add(self, speed: e.Speed) -> None:
        """Takes the rates that a line gives, and keeps those that it does not."""
        if speed.tokens is not None and speed.tokens < 2:  # one token takes no time that can be measured
            return
        self.prompt = speed.prompt or self.prompt
        self.generation = speed.generation or self.generation
        if speed.generation:
            self.history.append(speed.generation)
            del self.history[:-_MOST_SPEEDS]
